"""The renderer shared by `foldcut report`, Jupyter and the web page."""
