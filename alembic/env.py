"""Runs the migrations inside the transaction that `storage.database.Database` hands over."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()
