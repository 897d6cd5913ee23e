"""What an App needs to add to the servers. Each module loads only the libraries of its subject.

`cases` has the engine and operations, `sql` tables and migrations, `api` routes, `pages` the
dashboard, `jobs` slow work and webhook events, and `commands` the command line and settings.
"""
