"""The server behind `run_code`: E2B's interpreter protocol on port 49999, over Jupyter kernels.

The first process loads the libraries and then only forks (launcher.py): once for the HTTP server (server.py), and once
for each context's kernel (kernels/). So a new context costs no imports, and all contexts share those pages.
"""
