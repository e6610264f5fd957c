import contextlib
import io
import logging
import os
import pty
import re
import subprocess
import sys
import threading

import pytest

from containers.training import progress
from containers.training.progress import FitProgress
from tests.training.support import X, Y, fresh, trainer_of

ERASE = "\r\x1b[2K"
SUMMARY = "epoch 1/2  [red]x[/] 0.2500  100 samples/s"


@pytest.fixture
def fit():
    with trainer_of(fresh()) as trainer:
        yield lambda **settings: trainer.fit((X, Y), epochs=2, validation=(X, Y), **settings)


@pytest.fixture
def epoch(monkeypatch):
    """Runs an epoch whose steps each have 100 rows and take exactly `seconds`."""
    now = [0.0]
    monkeypatch.setattr(progress, "perf_counter", lambda: now[0])

    def run(shown, steps, seconds, rows=None, batches=None, title="epoch 1/2", after_step=lambda: None):
        with shown.epoch(title, rows, batches):
            for _ in range(steps):
                now[0] += seconds
                shown.advance(100, 0.5)
                after_step()
        shown.summarize({"[red]x[/]": 0.25})

    return run


@pytest.fixture
def on_terminal(monkeypatch):
    """Calls a function with both standard streams on a pseudo-terminal, and returns what that received."""
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", "1")  # so that only the finished part of a bar is drawn

    def run(function, columns=100):
        screen, device = pty.openpty()
        monkeypatch.setenv("COLUMNS", str(columns))
        with (
            open(device, "w", encoding="utf-8") as out,
            open(os.dup(device), "w", encoding="utf-8") as err,
            contextlib.redirect_stdout(out),
            contextlib.redirect_stderr(err),
        ):
            function()
        received = b""
        with open(screen, "rb", 0) as reader, contextlib.suppress(OSError):  # how a terminal reports its end
            while chunk := reader.read(4096):
                received += chunk
        return received.decode()

    return run


def unstyled(received):
    return re.sub(r"\x1b\[(\?25[hl]|[\d;]*m)", "", received)


def left_on_screen(received):
    after_moving_up = unstyled(received).replace("\r\n\r\x1b[1A", "\r")
    return [line.rpartition(ERASE)[2] for line in after_moving_up.split("\r\n")]


def bars(received):
    """The different bars with figures, in order."""
    return list(dict.fromkeys(re.findall(r"epoch[^\r]*loss[^\r]*", unstyled(received))))


def test_a_log_gets_one_plain_line_per_epoch(fit, capsys, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    history = fit()
    out, err = capsys.readouterr()
    assert out == ""
    for epoch, (line, loss, held_out) in enumerate(zip(err.splitlines(), *history.values(), strict=True), 1):
        assert re.fullmatch(rf"epoch {epoch}/2  loss {loss:.4f}  val_loss {held_out:.4f}  [\d,.]+ samples/s", line)


def test_it_can_be_silenced(fit, epoch, capsys, on_terminal):
    fit(progress=False)
    assert capsys.readouterr() == ("", "")
    assert on_terminal(lambda: epoch(FitProgress(False), 3, 60)) == ""


@pytest.mark.parametrize("size", [{"rows": 800}, {"batches": 8}])
def test_a_log_gets_a_line_every_30_seconds(epoch, capsys, size):
    epoch(FitProgress(True), 8, 10, **size)
    assert capsys.readouterr().err == (
        "epoch 1/2   37%  loss 0.5000  10 samples/s  0:50 left\n"
        "epoch 1/2   75%  loss 0.5000  10 samples/s  0:20 left\n"
        "epoch 1/2  [red]x[/] 0.2500  10 samples/s\n"
    )


def test_an_epoch_of_unknown_size_is_measured_by_the_one_before(epoch, capsys):
    shown = FitProgress(True)
    epoch(shown, 2, 4000)
    epoch(shown, 3, 4000)
    assert [line for line in capsys.readouterr().err.splitlines() if "loss" in line] == [
        "epoch 1/2  100 samples  loss 0.5000  0.025 samples/s",
        "epoch 1/2  200 samples  loss 0.5000  0.025 samples/s",
        "epoch 1/2   50%  loss 0.5000  0.025 samples/s  1:06:40 left",
        "epoch 1/2  100%  loss 0.5000  0.025 samples/s  0:00 left",
        "epoch 1/2  300 samples  loss 0.5000  0.025 samples/s",
    ]


def test_a_terminal_gets_a_bar_four_times_a_second_without_a_thread(epoch, on_terminal):
    before, during = set(threading.enumerate()), set()
    received = on_terminal(
        lambda: epoch(FitProgress(True), 64, 1 / 64, 6400, after_step=lambda: during.update(threading.enumerate()))
    )
    assert len(bars(received)) == 4
    assert bars(received)[1] == f"epoch 1/2 {'━' * 12:24}  50%  loss 0.5000  6,400 samples/s  0:01 left"
    assert left_on_screen(received) == ["epoch 1/2  [red]x[/] 0.2500  6,400 samples/s", ""]
    assert during <= before


def test_short_epochs_do_not_import_rich(on_terminal):
    script = """if True:
        import sys, time
        from containers.training import progress

        shown = progress.FitProgress(True)
        for seconds in 0.24, 0.25:
            progress.perf_counter = lambda: 0
            with shown.epoch("epoch", 2, None):
                progress.perf_counter = lambda: seconds
                shown.advance(1, 0.5)
            print("rich" in sys.modules)
    """
    received = on_terminal(lambda: subprocess.run([sys.executable, "-c", script], stdout=sys.stdout, stderr=sys.stderr))
    assert left_on_screen(received) == ["False", "True", ""]


@pytest.mark.parametrize("columns", [30, 70])
def test_the_bar_fits_a_narrow_terminal(epoch, on_terminal, columns):
    received = on_terminal(lambda: epoch(FitProgress(True), 2, 1, 200), columns)
    assert max(len(bar) for bar in unstyled(received).replace(SUMMARY, "").split(ERASE) if "\n" not in bar) == columns
    assert left_on_screen(received) == [SUMMARY, ""]


def test_a_bar_of_unknown_size_counts_samples_under_a_plain_title(epoch, on_terminal):
    received = on_terminal(lambda: epoch(FitProgress(True), 2, 1, title="epoch [/] {x}"))
    assert re.fullmatch(r"epoch \[/] \{x} .{24} 200 samples  loss 0.5000  100 samples/s", bars(received)[-1])


def test_a_dumb_terminal_is_a_log(epoch, on_terminal, monkeypatch):
    monkeypatch.setenv("TERM", "dumb")
    assert on_terminal(lambda: epoch(FitProgress(True), 2, 1)) == f"{SUMMARY}\r\n"


def test_prints_keep_their_own_lines_and_their_text(epoch, on_terminal):
    writes = [
        lambda: print("long " * 30 + "line"),
        lambda: print("error", file=sys.stderr),
        lambda: print("half", end=""),
        lambda: print(" a line"),
        lambda: print("[/] :smile:", end="", flush=True),
        lambda: print("unfinished", end=""),
    ]
    received = on_terminal(lambda: epoch(FitProgress(True), 6, 1, 600, after_step=lambda: writes.pop(0)()))
    assert len(bars(received)) == 6
    printed = ["long " * 30 + "line", "error", "half a line", "[/] :smile:", "unfinished"]
    assert left_on_screen(received) == [*printed, SUMMARY, ""]


def test_a_record_from_an_earlier_log_handler_is_not_erased(epoch, on_terminal):
    def run():
        logger = logging.Logger("run")
        logger.addHandler(logging.StreamHandler())
        epoch(FitProgress(True), 2, 1, 200, after_step=lambda: logger.warning("logged"))

    assert [line.endswith("logged") for line in left_on_screen(on_terminal(run))] == [True, True, False, False]


def test_prints_bound_for_a_file_reach_it(epoch, on_terminal):
    def run():
        with contextlib.redirect_stdout(file):
            epoch(FitProgress(True), 2, 1, 200, after_step=lambda: print("printed"))

    file = io.StringIO()
    assert left_on_screen(on_terminal(run)) == [SUMMARY, ""]
    assert file.getvalue() == "printed\n" * 2


def test_an_error_takes_the_bar_away(epoch, on_terminal):
    def run():
        streams = sys.stdout, sys.stderr
        with pytest.raises(ZeroDivisionError):
            epoch(FitProgress(True), 2, 1, 200, after_step=lambda: 1 / 0)
        assert (sys.stdout, sys.stderr) == streams

    received = on_terminal(run)
    assert len(bars(received)) == 1
    assert left_on_screen(received) == [""]
