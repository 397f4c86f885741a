// The official TypeScript client. Makes the calls that its argument lists, and prints their results.

import { Client, StreamableHTTPClientTransport } from "@modelcontextprotocol/client";
import { StdioClientTransport } from "@modelcontextprotocol/client/stdio";

const { era, command, url, token, calls, form } = JSON.parse(process.argv[2]);
const client = new Client(
  { name: "test", version: "1" },
  {
    capabilities: { elicitation: { form: {} } },
    versionNegotiation: { mode: era === "old" ? "legacy" : "auto" },
  },
);
client.setRequestHandler("elicitation/create", async (request) => ({
  action: "accept",
  content: request.params.requestedSchema.properties.confirm ? { confirm: true } : form,
}));
const requestInit = { headers: token ? { Authorization: `Bearer ${token}` } : {} };
await client.connect(
  url
    ? new StreamableHTTPClientTransport(new URL(url), { requestInit })
    : new StdioClientTransport({ command: command[0], args: command.slice(1) }),
);

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const results = [];
for (const [name, args] of calls) {
  const result = await client.callTool({ name, arguments: args });
  results.push([result.isError ?? false, result.content.map((block) => block.text).join("\n")]);
}
console.log(JSON.stringify({ version: client.getNegotiatedProtocolVersion(), tools, results }));
await client.close();
