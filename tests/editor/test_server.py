"""`tkc lsp` as an editor meets it: in a process of its own, through pygls's client."""

import asyncio
import itertools
import signal
import subprocess
import sys

import pytest
from lsprotocol import types
from pygls.lsp.client import LanguageClient

COMMAND = [sys.executable, "-m", "tilekernel", "lsp"]
PATIENCE = 120  # seconds


class Editor:
    """Has one file open at a time. In a text that it is given, `‸` marks the cursor."""

    def __init__(self, encodings=None):
        self.runner, self.client = asyncio.Runner(), LanguageClient("test", "1")
        self.published, self.numbers = asyncio.Queue(), itertools.count()
        self.client.feature(types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS)(lambda params: self.published.put_nowait(params))
        self.wait(lambda: self.client.start_io(*COMMAND, "--stdio"))
        capabilities = types.ClientCapabilities(general=types.GeneralClientCapabilities(position_encodings=encodings))
        self.wait(lambda: self.client.initialize_async(types.InitializeParams(capabilities)))

    def wait(self, start):
        async def run():
            return await asyncio.wait_for(start(), PATIENCE)

        return self.runner.run(run())

    def quit(self):
        async def run():
            await self.client.shutdown_async(None)
            self.client.exit(None)
            await self.client.stop()

        self.wait(run)
        self.runner.close()

    def open(self, text):
        self.uri, self.version = f"file:///k%20{next(self.numbers)}.tk", 0
        item = types.TextDocumentItem(self.uri, "tilekernel", 0, text.replace("‸", ""))
        self.client.text_document_did_open(types.DidOpenTextDocumentParams(item))
        lines = text.partition("‸")[0].split("\n")
        return types.TextDocumentIdentifier(self.uri), types.Position(
            len(lines) - 1, len(lines[-1].encode("utf-16-le")) // 2
        )

    def edit(self, start, end, text):
        self.version += 1
        change = types.TextDocumentContentChangePartial(types.Range(types.Position(*start), types.Position(*end)), text)
        document = types.VersionedTextDocumentIdentifier(self.version, self.uri)
        self.client.text_document_did_change(types.DidChangeTextDocumentParams(document, [change]))

    def diagnostics(self):
        while True:
            found = self.wait(self.published.get)
            if (found.uri, found.version) == (self.uri, self.version):
                return [(*corners(each.range), each.message) for each in found.diagnostics]

    def hover(self, text):
        found = self.wait(lambda: self.client.text_document_hover_async(types.HoverParams(*self.open(text))))
        return found and found.contents.value

    def definition(self, text):
        found = self.wait(lambda: self.client.text_document_definition_async(types.DefinitionParams(*self.open(text))))
        return found and corners(found.range)

    def completions(self, text):
        found = self.wait(lambda: self.client.text_document_completion_async(types.CompletionParams(*self.open(text))))
        return {item.label for item in found.items}


def corners(found):
    return (found.start.line, found.start.character), (found.end.line, found.end.character)


@pytest.fixture(scope="module")
def editor():
    yield (editor := Editor())
    editor.quit()


def test_diagnostics_follow_each_key(editor):
    editor.open("kernel k(a: f32[N], out b: f32[N]) {\n  \n}\n")
    assert editor.diagnostics() == []
    seen = {}
    for column, key in enumerate("copy b = a + aa", 2):
        editor.edit((1, column), (1, column), key)
        if column in (3, 11, 13, 16):
            seen[column] = editor.diagnostics()
    assert seen == {
        3: [((1, 2), (1, 4), "expected a statement or `}`, found `co`; did you mean `copy`?")],
        11: [],
        13: [((2, 0), (2, 1), "expected an expression, found `}`")],
        16: [((1, 15), (1, 17), "`aa` is not declared; did you mean `a`?")],
    }
    editor.version = None
    editor.client.text_document_did_close(types.DidCloseTextDocumentParams(types.TextDocumentIdentifier(editor.uri)))
    assert editor.diagnostics() == []


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r"])
def test_positions_are_the_clients(editor, newline):
    lines = ["\ufeffconst A = zz # \f\u2028", "kernel k(out b: f32[1]) { copy b = 😀; copy b = yy", "}"]
    editor.open(newline.join(lines))
    first, last = ((0, 11), (0, 13)), ((1, 48), (1, 50))
    assert [found[:2] for found in editor.diagnostics()] == [first, ((1, 35), (1, 37)), last]
    editor.edit((1, 48), (1, 999), "A")
    editor.edit((1, 35), (1, 37), "1")
    editor.edit(*first, "2")
    assert editor.diagnostics() == []


def test_a_client_may_count_in_bytes():
    editor = Editor([types.PositionEncodingKind.Utf8])
    editor.open("kernel k(out b: f32[1]) { copy b = é; copy b = yy }")
    assert [found[:2] for found in editor.diagnostics()] == [((0, 35), (0, 37)), ((0, 48), (0, 50))]
    editor.quit()


BROKEN = """const T = f16  const B = 2 * 64
const WRONG = +
kernel other(x: i8[P] { copy }
kernel k(a: T[M, ceildiv(K, 2)], tile: f32, out b: f32[M, N]) {
  reorder b[m, n] = a[m, 0] * tile with tile = [B, 4], via = async
  copy b = zz
  grid i in 0:M:B {
    lds s: T[B, 32]
    let row = i + 1  let peak = a[row, 0]
    copy s = a[i:+B, 0:+32] +* peak
    copy s = abs(a[row:+B, :+32])
    HERE
"""


def at(written):
    assert BROKEN.count(written.replace("‸", "")) == 1
    return BROKEN.replace(written.replace("‸", ""), written).replace("HERE", "")


@pytest.mark.parametrize(
    ("place", "shown"),
    [
        ("a: ‸T[M", "const T = f16\n"),
        ("[B‸, 32]", "const B = 128\n"),
        ("copy ‸b = zz", "out b: f32[M, N]\n"),
        ("0:‸M:B", "M: i64\n```\nsize"),
        ("b[m, ‸n]", "n: i64 in 0:N\n"),
        ("* ti‸le", "tile: f32\n"),
        ("with ti‸le", "`tile` takes a list of integers"),
        ("= ‸i + 1", "i: i64 in 0:M:B\n"),
        ("[r‸ow, 0]", "let row: i64 = i + 1\n"),
        ("+* p‸eak", "let peak: f16\n"),
        ("copy ‸s = a[i", "lds s: f16[128, 32]\n"),
        ("abs(‸a[", "a: f16[M, ceildiv(K, 2)]\na[row:+B, :+32]: f16[128, 32]\n"),
        ("‸abs", "function of 1 argument"),
        ("f1‸6", "float16"),
        ("kernel ‸k", "kernel k(a: f16[M, ceildiv(K, 2)], tile: f32, out b: f32[M, N])"),
        ("‸zz", None),
        ("‸grid", None),
    ],
)
def test_hover_in_a_broken_file(editor, place, shown):
    found = editor.hover(at(place))
    assert shown in found if shown else found is None


@pytest.mark.parametrize(
    ("place", "start", "length"),
    [
        ("[B‸, 32]", (0, 21), 1),
        ("0:‸M:B", (3, 14), 1),
        ("a[‸m, 0]", (4, 12), 1),
        ("* ti‸le", (3, 33), 4),
        ("a[‸i:+B", (6, 7), 1),
        ("+* peak‸", (8, 25), 4),
    ],
)
def test_definition_in_a_broken_file(editor, place, start, length):
    assert editor.definition(at(place)) == (start, (start[0], start[1] + length))


def test_what_the_file_does_not_declare_has_no_definition(editor):
    assert [editor.definition(at(place)) for place in ("with ti‸le", "‸zz", "‸abs")] == [None] * 3


@pytest.mark.parametrize(
    ("typed", "offered", "not_offered"),
    [
        ("‸", "copy lds for let", "a via kernel"),
        ("co‸", "copy", "a"),
        ("copy ‸", "b s", "a tile abs"),
        ("copy s = p‸", "peak pad a s row i M B T WRONG f32", "x P m k copy"),
        ("copy s = a +* ‸", "peak", "copy"),
        ("reorder s[r, c] = a[‸", "r c i", "m"),
        ("reg t: ‸", "T f32", "B a abs"),
        ("copy s = 0 ‸", "with copy", "a"),
        ("copy s = 0 with ‸", "via cache", "tile block stages sub a"),
        ("reorder s[r, c] = 0 with sub = [1, 2], th‸", "threads via", "sub split"),
        ("for k in 0:4 with st‸ { }", "stages via", "block"),
        ("copy s = 0 with via = ‸", "tdm async vector", "stream B a"),
        ("copy s = 0 with via = as‸\n copy s = 1", "async", "copy"),
        ("for k in 0:4 with stages = ‸", "B", "T a"),
        ("}\n gemm b = a @ a with ‸", "split tile reduce", "space sub"),
        ("}\n copy b = ‸ }", "a", "s i"),
        ("}}\n‸", "kernel const", "copy"),
        ("}}\nkernel j(y: f32[B], z: f32[‸", "B y", "a M"),
        ("copy s = # ‸", "", "a copy"),
    ],
)
def test_completion_in_a_broken_file(editor, typed, offered, not_offered):
    found = editor.completions(BROKEN.replace("HERE", typed))
    assert set(offered.split()) <= found and found.isdisjoint(not_offered.split())


NAMED = """const W = [1, 2]
fn square(x) = x * x
kernel k(a: f16[M, N], inout s: f32[], out b: i32[M]) {
  let t[m, g in 0:4] = square(a[m, g * 2]) * W[0]
  compute b[m] = sum(t[m, j]) + max(a[m, j]) * s
"""


@pytest.mark.parametrize(
    ("place", "shown"),
    [
        ("= ‸square(", "fn square(x) = x * x\n"),
        ("x * ‸x", "argument"),
        ("* ‸W", "const W: i32[2]\n"),
        ("(‸t[", "let t: f32[M, 4]\n"),
        ("m, ‸g * 2", "g: i64 in 0:4\n"),
        ("t[m, ‸j]", "j: i64 in 0:4\n"),
        ("a[m, ‸j]", "j: i64 in 0:N\n"),
        (") * ‸s", "inout s: f32[]\n"),
        ("‸sum", "index variables that the target lacks"),
    ],
)
def test_hover_on_named_values(editor, place, shown):
    assert shown in editor.hover(NAMED.replace(place.replace("‸", ""), place) + "}")


@pytest.mark.parametrize(
    ("typed", "offered", "not_offered"),
    [
        ("compute ‸", "b s", "t W a"),
        ("compute s = ‸", "square t W sum", "x j"),
        ("copy s = 1 ‸", "with compute", "into"),
        ("atomic s += 1 ‸", "with into", "a"),
        ("atomic s += 1 into ‸", "b", "a t"),
        ("let u[m] = sum(a[m, j]) with ‸", "reduce math", "space"),
        ("}\nfn cube(y) = ‸", "square W", "a x"),
        ("}\nfn cube(y) = y * ‸y", "y", "a x"),
    ],
)
def test_completion_among_named_values(editor, typed, offered, not_offered):
    found = editor.completions(NAMED + typed)
    assert set(offered.split()) <= found and found.isdisjoint(not_offered.split())


def test_a_position_past_the_end_is_no_error(editor):
    document, _ = editor.open("")
    request = types.CompletionParams(document, types.Position(9, 9))
    assert len(editor.wait(lambda: editor.client.text_document_completion_async(request)).items) == 4


def test_ctrl_c_ends_it_quietly():
    with subprocess.Popen(COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        request = b'{"jsonrpc": "2.0", "id": 1, "method": "initialize", "params": {"capabilities": {}}}'
        server.stdin.write(b"Content-Length: %d\r\n\r\n%s" % (len(request), request))
        server.stdin.flush()
        assert server.stdout.readline().startswith(b"Content-Length")
        server.send_signal(signal.SIGINT)
        server.wait(20)
        assert server.stderr.read() == b""


def test_other_commands_do_not_import_it():
    program = "import sys, tilekernel.cli.run; print(*{'pygls', 'lsprotocol', 'lark'} & sys.modules.keys())"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "\n"
