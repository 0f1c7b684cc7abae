"""Run the tutorial notebooks and store their outputs in place.

    SPATIALISING_DATA=FOLDER python tutorials/execute.py [NOTEBOOK ...]

The outputs that are committed come from the files in that folder, as each notebook says.
"""

import os
import sys
from base64 import b64decode, b64encode
from io import BytesIO
from pathlib import Path
from tempfile import TemporaryDirectory

import nbformat
from nbclient import NotebookClient
from PIL import Image


def with_palette(png):
    """The picture in 256 colours, which makes it several times smaller."""
    image = Image.open(BytesIO(b64decode(png))).convert("RGB")
    image.quantize(256, Image.Quantize.FASTOCTREE).save(buffer := BytesIO(), "png", optimize=True)
    return b64encode(buffer.getvalue()).decode()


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
            for data in (output.get("data", {}) for output in cell.outputs):
                if "image/png" in data:
                    data["image/png"] = with_palette(data["image/png"])
    return notebook


if __name__ == "__main__":
    if not os.environ.get("SPATIALISING_DATA"):
        sys.exit(__doc__)
    for path in sys.argv[1:] or sorted(Path(__file__).parent.glob("*.ipynb")):
        print(path, flush=True)
        nbformat.write(execute(path), path)
