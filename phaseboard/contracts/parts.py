"""The base of all that an App can add to the servers."""


class Part:
    """Something that `App.add` takes: routes, pages, tables, a kind of job, a hook and so on.

    Each kind is defined beside the server that uses it, and offered in `phaseboard.ext`.
    """
