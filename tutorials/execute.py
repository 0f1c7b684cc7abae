"""Run the tutorial notebooks and store their outputs in place.

    SPATIALISING_DATA=FOLDER python tutorials/execute.py [NOTEBOOK ...]

The outputs that are committed come from the files in that folder, as each notebook says.
"""

import os
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient


def execute(path):
    """The notebook with fresh outputs. A cell that fails raises its error."""
    notebook = nbformat.read(path, as_version=4)
    with TemporaryDirectory() as folder:
        environment = {**os.environ, "MPLBACKEND": "module://matplotlib_inline.backend_inline"}
        if data := environment.get("SPATIALISING_DATA"):
            environment["SPATIALISING_DATA"] = str(Path(data).resolve())
        client = NotebookClient(notebook, record_timing=False, coalesce_streams=True)
        client.execute(cwd=folder, env=environment)
    for cell in notebook.cells:
        if cell.cell_type == "code":  # progress bars and warnings speak of the machine
            cell.outputs = [output for output in cell.outputs if output.get("name") != "stderr"]
    return notebook


if __name__ == "__main__":
    if not os.environ.get("SPATIALISING_DATA"):
        sys.exit(__doc__)
    for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        print(path, flush=True)
        nbformat.write(execute(path), path)
