"""Keeps a worker process from outliving one that was killed."""

import multiprocessing
import os
import threading


def end_with_parent() -> None:
    def follow_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=follow_parent, daemon=True).start()
