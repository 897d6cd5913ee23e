"""An App, the Engine that runs it, and each operation with its permission."""
