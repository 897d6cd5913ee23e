"""Routes for uploaded imports."""

from phaseboard.api.jobs import imports

router = imports
