// An MCP server that offers the tools in the file that its command line names, as that file is now.

import { readFileSync } from "node:fs";
import { createInterface } from "node:readline";

const RESULTS = {
  initialize: () => ({ protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name: "test", version: "1" } }),
  "tools/list": () => ({ tools: JSON.parse(readFileSync(process.argv[2], "utf8")) }),
  "tools/call": ({ name, arguments: { text } }) => ({ content: [{ type: "text", text: name === "echo" ? text : "ran" }] }),
};

for await (const line of createInterface(process.stdin)) {
  const { id, method, params } = JSON.parse(line);
  const body = method in RESULTS ? { result: RESULTS[method](params) } : { error: { code: -32601, message: "no such method" } };
  if (id !== undefined) console.log(JSON.stringify({ jsonrpc: "2.0", id, ...body }));
}
