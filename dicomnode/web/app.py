"""The routes. FastAPI's documentation pages are off, as they load scripts from the internet."""

from collections.abc import Callable
from importlib.metadata import version

from fastapi import FastAPI, HTTPException
from fastapi.middleware.trustedhost import TrustedHostMiddleware
from fastapi.responses import JSONResponse

from dicomnode.home import Home
from dicomnode.listing import list_results
from dicomnode.studies import parse_timepoint
from storage import outbox, series


def create_app(home: Home, failing_steps: Callable[[], list[str]]) -> FastAPI:
    lungnode_version = version("lungnode")
    app = FastAPI(title="lungnode", version=lungnode_version, openapi_url=None)
    # A page from elsewhere can point its own name at loopback, but not forge the Host header.
    app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])

    @app.get("/health")
    def health() -> JSONResponse:
        problems = failing_steps()
        if not home.archive.has_room():
            problems.append("Free space is under reserve_gb, so scans are refused.")
        with home.database.read() as connection:
            state = {
                "status": "failing" if problems else "ok",
                "problems": problems,
                "version": lungnode_version,
                "pending_series": len(series.pending_series(connection)),
                "waiting_objects": outbox.count_waiting(connection),
            }
        return JSONResponse(state, status_code=503 if problems else 200)

    @app.get("/api/results")
    def results(experiment: str = "", mouse: str = "", timepoint: str = "") -> JSONResponse:
        try:
            day = parse_timepoint(timepoint) if timepoint else None
        except ValueError as error:
            raise HTTPException(422, str(error)) from error
        return JSONResponse(list_results(home.database, experiment or None, mouse or None, day))

    return app
