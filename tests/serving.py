"""A server on the loopback address, and its clients."""

import http.client
import json
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import openai
from host_helpers import TEMPLATE, WIDE, Spy, image_with

from tercet.host import TercetError, load, load_config
from tercet.host.server.app import Service, make_app
from tercet.host.server.engine import Engine
from tercet.host.server.guard import Access
from tercet.host.server.listening import answering, listen

MODEL = image_with(chat_template=TEMPLATE)


class Board(Spy):
    """It can be held before a pass, and unplugged."""

    def __init__(self, **settings):
        super().__init__(load_config(WIDE, {"tokens": 4} | settings))
        self.running, self.plugged_in = threading.Event(), True
        self.running.set()

    def upload(self, address, image):
        self.check()
        super().upload(address, image)

    def run(self, request, meanwhile=None):
        self.running.wait()
        self.check()
        return super().run(request, meanwhile)

    def check(self):
        if not self.plugged_in:
            self._memory[:] = 0
            raise TercetError("the board stopped answering")


class Client:
    def __init__(self, port, api_key="none"):
        self.port = port
        self.openai = openai.OpenAI(
            base_url=f"http://127.0.0.1:{port}/v1",
            api_key=api_key,
            max_retries=0,
            http_client=openai.DefaultHttpxClient(trust_env=False),
        )

    def complete(self, prompt, **parameters):
        return self.openai.completions.create(**{"model": "demo", "prompt": prompt} | parameters)

    def chat(self, messages, **parameters):
        return self.openai.chat.completions.create(model="demo", messages=messages, **parameters)

    def send(self, body=None, path="/v1/completions", headers=None):
        """The connection, with its answer unread."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port)
        body = json.dumps(body) if isinstance(body, dict) else body
        connection.request("GET" if body is None else "POST", path, body, headers or {})
        return connection

    def raw(self, *arguments, **keywords):
        return answer_of(self.send(*arguments, **keywords))

    def health(self):
        return self.raw(path="/health")[1]

    def wait_for(self, **figures):
        while not figures.items() <= self.health().items():
            time.sleep(0.01)


def answer_of(connection):
    with closing(connection):
        response = connection.getresponse()
        return response.status, json.load(response)


@contextmanager
def serving(device, model=MODEL, draft=None, access=None, **settings):
    engine, ready = Engine(lambda: load(model, backend=device, draft=draft)), threading.Event()
    app = make_app(Service(engine=engine, names=["demo"], **settings), access or Access())
    with ExitStack() as stack:
        listener = stack.enter_context(listen("127.0.0.1", 0))
        running = stack.enter_context(ThreadPoolExecutor()).submit(
            engine.run, lambda _: ready.set()
        )
        running.add_done_callback(lambda _: ready.set())
        stack.enter_context(answering(app, listener))
        stack.callback(engine.close)
        stack.callback(device.running.set)
        ready.wait()
        client = Client(listener.getsockname()[1])
        stack.enter_context(client.openai)
        yield client
    running.result()


@contextmanager
def serve_command(*arguments):
    """The process, and what it says when it is ready."""
    command = ["serve", *map(str, arguments), "--listen", "127.0.0.1:0", "--json"]
    with subprocess.Popen(
        [sys.executable, "-m", "tercet.cli", *command], stdout=subprocess.PIPE, text=True
    ) as server:
        try:
            ready = json.loads(server.stdout.readline())
            yield server, ready | {"port": int(ready["url"].rpartition(":")[2].removesuffix("/v1"))}
        finally:
            server.send_signal(signal.SIGTERM)
        assert (server.stdout.read(), server.wait()) == ("", 0)
