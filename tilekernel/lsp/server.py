"""The Language Server Protocol's messages, and what the server does on each."""

import asyncio
from typing import Any

from lsprotocol import types
from pygls.lsp.server import LanguageServer
from pygls.protocol import LanguageServerProtocol, lsp_method

from tilekernel.lsp.completion import completions
from tilekernel.lsp.document import Document
from tilekernel.lsp.hover import hover_text
from tilekernel.lsp.names import Word, word_at

_PAUSE = 0.05  # seconds without a change before a file is checked, so that a burst of keys costs one check


class _Protocol(LanguageServerProtocol):
    """Keeps the open files as `Document`s, in place of those of pygls's workspace."""

    def __init__(self, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.documents: dict[str, Document] = {}

    @lsp_method(types.TEXT_DOCUMENT_DID_OPEN)
    def lsp_text_document__did_open(self, params: types.DidOpenTextDocumentParams) -> None:
        item = params.text_document
        self._store(item.uri, Document(item.text, item.version, self.workspace.position_codec))

    @lsp_method(types.TEXT_DOCUMENT_DID_CHANGE)
    def lsp_text_document__did_change(self, params: types.DidChangeTextDocumentParams) -> None:
        if document := self.documents.get(params.text_document.uri):
            for change in params.content_changes:
                document = document.changed(change, params.text_document.version)
            self._store(params.text_document.uri, document)

    @lsp_method(types.TEXT_DOCUMENT_DID_CLOSE)
    def lsp_text_document__did_close(self, params: types.DidCloseTextDocumentParams) -> None:
        self.documents.pop(params.text_document.uri, None)
        self.notify(
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, types.PublishDiagnosticsParams(params.text_document.uri, [])
        )

    def _store(self, uri: str, document: Document) -> None:
        self.documents[uri] = document
        asyncio.get_running_loop().call_later(_PAUSE, self._publish, uri, document)

    def _publish(self, uri: str, document: Document) -> None:
        if self.documents.get(uri) is not document:
            return
        found = [
            types.Diagnostic(document.range(each.span), each.message, types.DiagnosticSeverity.Error, source="tkc")
            for each in document.analysis.diagnostics
            if each.span
        ]
        self.notify(
            types.TEXT_DOCUMENT_PUBLISH_DIAGNOSTICS, types.PublishDiagnosticsParams(uri, found, document.version)
        )


def serve(version: str) -> None:
    """Answers on standard input and output, until the client says to exit or closes them."""
    server = LanguageServer("tilekernel", version, protocol_cls=_Protocol)
    assert isinstance(server.protocol, _Protocol)
    documents = server.protocol.documents

    def look_up(uri: str, position: types.Position) -> Word | None:
        document = documents.get(uri)
        return word_at(document.analysis, *document.place(position)) if document else None

    @server.feature(types.TEXT_DOCUMENT_HOVER)
    def hover(params: types.HoverParams) -> types.Hover | None:
        uri = params.text_document.uri
        if (word := look_up(uri, params.position)) and (text := hover_text(documents[uri].analysis, word)):
            return types.Hover(types.MarkupContent(types.MarkupKind.Markdown, text), documents[uri].range(word.span))
        return None

    @server.feature(types.TEXT_DOCUMENT_DEFINITION)
    def definition(params: types.DefinitionParams) -> types.Location | None:
        uri = params.text_document.uri
        word = look_up(uri, params.position)
        return types.Location(uri, documents[uri].range(word.symbol.span)) if word and word.symbol else None

    @server.feature(types.TEXT_DOCUMENT_COMPLETION)
    def completion(params: types.CompletionParams) -> types.CompletionList:
        uri = params.text_document.uri
        word = look_up(uri, params.position)
        return types.CompletionList(False, completions(documents[uri].analysis, word) if word else [])

    server.start_io()
