// A tool loop with Vercel's AI SDK, as its documentation writes one. Arguments: a provider and a model.
const { readFileSync } = require("node:fs");
const { generateText, jsonSchema, stepCountIs, tool } = require("ai");

const [provider, model] = process.argv.slice(2);
const read = tool({
  inputSchema: jsonSchema({ type: "object", properties: {} }),
  execute: () => readFileSync("notes.txt", "utf8"),
});
generateText({
  model: require(`@ai-sdk/${provider}`)[provider](model),
  prompt: "Read the notes",
  tools: { read },
  stopWhen: stepCountIs(2),
  maxRetries: 0,
}).then(
  ({ text }) => console.log(text),
  (error) => console.log(`Failed: ${error.message}`),
);
