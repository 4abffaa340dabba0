"""Where `run` gets its prompt from, and `chat` from a pipe and at a terminal."""

import io
import json
import os
import re
import signal
import subprocess
import sys

import pytest
from four_ports import FLAGS
from host_helpers import PROMPT, TEMPLATE, golden

from tercet.cli.main import main
from tercet.support.limits import MAX_PROMPT_BYTES

RUN = ("run", "--backend", "golden", "--max-new", 8)
SAVED_AS = [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")]


@pytest.fixture
def pipe(monkeypatch):
    return lambda data: monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(data)))


@pytest.mark.parametrize(("encoding", "line_end"), SAVED_AS)
def test_a_prompt_from_a_file_or_a_pipe(tercet, tmp_path, pipe, encoding, line_end):
    data = f"{PROMPT}é\n".replace("\n", line_end).encode(encoding)
    (tmp_path / "prompt").write_bytes(data)
    pipe(data)
    expected = golden().generate(f"{PROMPT}é", max_new=8)
    for source in (tmp_path / "prompt", "-"):
        _, result = tercet(*RUN, "--prompt-file", source)
        assert (result["prompt_tokens"], result["text"]) == (len(expected.prompt), expected.text)
        assert 0 < result["host_seconds"] < result["seconds"]


@pytest.mark.parametrize("command", [(*RUN, "--prompt-file", "-"), ("chat",)])
@pytest.mark.parametrize(
    ("data", "message"),
    [(b"caf\xe9 au lait", "not valid UTF-8"), (b" " * (MAX_PROMPT_BYTES + 1), "limit of 4 MiB")],
    ids=["latin-1", "long"],
)
def test_a_bad_pipe_is_refused(tercet, pipe, command, data, message):
    pipe(data)
    status, result = tercet(*command)
    assert status == 2 and message in result["error"]


def test_run_takes_a_system_prompt_and_stop_strings(tercet, tmp_path):
    (tmp_path / "template").write_text(TEMPLATE)
    whole = golden().generate("SYSTEM:\n{{ 1 }}\n\nUSER:\nHail\n\nKING:", max_new=8).text
    stop = whole[-5:-1]
    flags = ("--system", "{{ 1 }}", "--stop", "%", f"--stop={stop}", "--prompt", "Hail")
    _, result = tercet(*RUN, *flags, "--chat-template", tmp_path / "template")
    assert (result["text"], result["stop"]) == (whole[: whole.index(stop)], "stop")


def script(turns, system=""):
    *earlier, last = turns
    spoken = "".join(f"USER:\n{x['user']}\n\nASSISTANT:\n{x['text']}\n\n" for x in earlier)
    return f"{system}{spoken}USER:\n{last['user']}\n\nASSISTANT:\n"


def test_three_turns_from_a_pipe_keep_their_cache(tercet, pipe):
    pipe("Who goes there?\r\n\r\nSpeak.\r\nFarewell".encode("utf-8-sig"))
    _, result = tercet("chat", "--max-new", 10)
    turns = result["turns"]
    assert [turn["user"] for turn in turns] == ["Who goes there?", "Speak.", "Farewell"]
    for count, turn in enumerate(turns):
        expected = golden().generate(script(turns[: count + 1]), max_new=10, stop="\n\n")
        assert (turn["tokens"], turn["text"]) == (expected.tokens, expected.text)
        assert turn["cached_tokens"] >= (turns[count - 1]["prompt_tokens"] if count else 0)


def test_chat_obeys_its_commands_and_shows_its_speed(pipe, capsys):
    pipe(b"Hail\n/help\n/CLEAR \nHail\n/bye\nUnheard\n")
    assert main(["chat", "--max-new", "4"]) == 0
    output = capsys.readouterr()
    answer = golden().generate(script([{"user": "Hail"}]), max_new=4).text.strip()
    assert output.out.count(answer) == 2
    assert len(re.findall(r"\[4 tokens, [\d,.]+ tok/s\]", output.err)) == 2
    assert "/clear" in output.err and "forgotten" in output.err


@pytest.mark.parametrize("command", [(*RUN, "--prompt", "Hail"), ("chat", "--max-new", 8)])
def test_a_template_gets_its_variables(tercet, tmp_path, pipe, command):
    (tmp_path / "t").write_text("{{ who if messages }}{{ ' is false' if think is false }}:")
    pipe(b"Hail\n")
    variables = "--template-var", "who=KING", "--template-var", "think=False"
    _, result = tercet(*command, "--chat-template", tmp_path / "t", *variables)
    expected = golden().generate("KING is false:", max_new=8)
    assert result.get("turns", [result])[0]["tokens"] == expected.tokens


@pytest.mark.long
def test_three_turns_through_a_virtual_board_are_goldens(tercet, pipe):
    def talk(*where):
        pipe(b"Who?\nSpeak.\nGo\n")
        status, result = tercet("chat", "--max-new", 6, "--repetition-penalty", 1.5, *where)
        assert status == 0, result
        return [(turn["tokens"], turn["cached_tokens"]) for turn in result["turns"]]

    command = [sys.executable, "-m", "tercet.cli", "virtual-board", "kv260", *FLAGS, "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as board:
        try:
            turns = talk("--port", json.loads(board.stdout.readline())["port"])
        finally:
            board.terminate()
    assert len(turns) == 3 and turns == talk()


def test_a_full_context_drops_the_oldest_turns_and_says_so(pipe, capsys):
    pipe(b"".join(b"Speak, %d.\n" % n for n in range(8)))
    flags = "--max-new 4 --system Hark --set max_context=200 --json"
    assert main(["chat", *flags.split()]) == 0
    output = capsys.readouterr()
    turns = json.loads(output.out)["turns"]
    [(place, dropped)] = [
        (n, x["dropped_turns"]) for n, x in enumerate(turns) if x["dropped_turns"]
    ]
    assert f"oldest {dropped} turns were dropped" in output.err
    expected = golden().generate(script(turns[dropped : place + 1], "SYSTEM:\nHark\n\n"), max_new=4)
    assert turns[place]["prompt_tokens"] == len(expected.prompt) <= 100
    assert turns[place]["tokens"] == expected.tokens


def test_at_a_terminal_ctrl_c_ends_an_answer_and_a_long_message_is_not_fatal(tmp_path):
    (tmp_path / "template").write_text(TEMPLATE)
    keyboard, terminal = os.openpty()
    command = ["chat", "--draft", "none", "--chat-template", tmp_path / "template"]
    with subprocess.Popen(
        [sys.executable, "-m", "tercet.cli", *command],
        **dict.fromkeys(("stdin", "stdout", "stderr"), terminal),
        env=os.environ | {"TERM": "dumb", "INPUTRC": os.devnull},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as chat:
        os.close(terminal)

        def until(pattern):
            screen = ""
            while not re.search(pattern, screen, re.DOTALL):
                screen += os.read(keyboard, 4096).decode()
            return screen

        try:
            until("> $")
            os.write(keyboard, b"%" * 600 + b"\n")
            until("leaves no room.*> $")
            for keys in (b"ail\x01H\n", b"\x1b[A\n"):  # Ctrl-A, and then the up arrow
                os.write(keyboard, keys)
                screen = until(r"\n.{12}")
                chat.send_signal(signal.SIGINT)
                assert "cut short" not in until("> $")
            assert "Hail" in screen
            os.write(keyboard, b"\x04")
            assert chat.wait() == 0
        finally:
            chat.kill()
            os.close(keyboard)


def test_answers_outlive_a_later_bad_line(tercet, pipe):
    pipe(b"Hail\n" + b"%" * 600 + b"\nNever\n")
    status, result = tercet("chat", "--max-new", 2)
    assert status == 2 and "leaves no room" in result["error"]
    assert [turn["user"] for turn in result["turns"]] == ["Hail"]


@pytest.mark.parametrize("paste", [b"one\n\ntwo\n", b"\x1b[200~one\r\rtwo\x1b[201~\n"])
def test_a_paste_is_one_turn(paste):
    keyboard, terminal = os.openpty()
    command = [sys.executable, "-m", "tercet.cli", "chat", "--max-new", "1", "--json"]
    streams = {"stdin": terminal, "stdout": subprocess.PIPE, "stderr": terminal}
    with subprocess.Popen(command, **streams) as chat:
        os.write(keyboard, paste)
        screen = b""
        while b"cut short" not in screen:
            screen += os.read(keyboard, 4096)
        os.write(keyboard, b"\x04")
        assert [x["user"] for x in json.load(chat.stdout)["turns"]] == ["one\n\ntwo"]
    os.close(keyboard), os.close(terminal)
