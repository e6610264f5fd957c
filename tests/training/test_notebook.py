"""A fit in a real Jupyter kernel."""

import base64
import re
import textwrap

import nbformat
import pytest
from nbclient import NotebookClient
from rich.text import Text

SETUP = """
    import sys, time
    sys.modules["ipywidgets"] = None

    import numpy as np
    from containers import SGD, Concat, Layer, Linear, MSELoss, Parameter, Sequential, Trainer, manual_seed
    from parallel import Processes, Threads

    class Scale(Layer):
        def __init__(self):
            self.weight = Parameter(np.ones(4, "float32"))

        def compute(self, x, context):
            def backward(dy):
                context.add_grad(self.weight, (dy * x).sum(0))
                return dy * self.weight.data

            return x * self.weight.data, backward

    class Slow:
        def on_step_end(self, trainer, logs):
            time.sleep(0.15)
            print("step", trainer.steps)

    manual_seed(0)
    x = np.random.default_rng(0).normal(size=(24, 4)).astype("float32")
    model = Sequential(Concat(Scale(), Scale()), Linear(8, 1))
"""
FIT = """
    with {engine} as engine, Trainer(model, MSELoss(), SGD(lr=0.05), engine=engine, strategy="branch") as trainer:
        history = trainer.fit((x, x[:, :1]), epochs=2, batch_size=8, callbacks=[Slow()])
    assert history["loss"][1] < history["loss"][0]
"""


class Client(NotebookClient):
    """Also keeps what was on display for a while."""

    displayed = ()

    def process_message(self, message, *others):
        self.displayed += (message["content"].get("data", {}).get("text/plain", ""),)
        return super().process_message(message, *others)


@pytest.mark.parametrize("engine", ["Threads(2)", "Processes(workers=2)"])
def test_a_fit_shows_a_bar_its_lines_and_a_plot_and_no_warning(engine, tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    sources = SETUP, FIT.format(engine=engine), "history.plot()"
    cells = [nbformat.v4.new_code_cell(textwrap.dedent(source)) for source in sources]
    client = Client(nbformat.v4.new_notebook(cells=cells), timeout=200, resources={"metadata": {"path": str(tmp_path)}})
    setup, fit, plot = (cell.outputs for cell in client.execute().cells)

    assert setup == []
    assert {output.name for output in fit if output.output_type == "stream"} == {"stdout"}
    epoch = r"(step \d\n){3}epoch \d/2  loss [\d.]+  [\d.]+ samples/s\n"
    assert re.fullmatch(epoch * 2, "".join(output.get("text", "") for output in fit))
    displayed = [Text.from_ansi(text).plain.strip() for text in client.displayed]
    assert any(re.fullmatch(r"epoch 2/2 [━╸╺]{24} +\d+%.*samples/s.*left", text) for text in displayed)
    assert [output.data for output in fit if output.output_type != "stream"] == [{"text/plain": ""}] * 2
    (picture,) = plot
    assert base64.b64decode(picture.data["image/png"]).startswith(b"\x89PNG")
