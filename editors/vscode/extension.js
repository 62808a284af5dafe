// Starts `tkc lsp` for .tk files.
const { workspace } = require("vscode");
const { LanguageClient } = require("vscode-languageclient/node");

let client;

exports.activate = () => {
  const command = workspace.getConfiguration("tilekernel").get("command");
  const options = { documentSelector: [{ language: "tilekernel" }] };
  client = new LanguageClient("tilekernel", "tilekernel", { command, args: ["lsp"] }, options);
  return client.start();
};

exports.deactivate = () => (client?.isRunning() ? client.stop() : undefined);
