// A page on the manual's hook, whose tools count their runs. "paint" never ends.
import { createRoot } from "react-dom/client";
import { load } from "./agent.js";
import { useAgent } from "./use-agent.jsx";

const url = "/agents/desk";
const headers = { "x-user": "ada" };
const tools = {
  locate: async () => (await window.ran("locate"), "Oslo"),
  paint: async () => (await window.ran("paint"), new Promise(() => {})),
};

function Page({ messages }) {
  const chat = useAgent(url, "s", headers, messages, tools);
  const parts = chat.messages.flatMap((message) => message.parts);
  return (
    <main>
      <button onClick={() => chat.sendMessage({ text: "call locate paint" })}>Send</button>
      {parts.map((part, place) => (
        <p key={place}>{part.text ?? part.output ?? part.errorText}</p>
      ))}
    </main>
  );
}

createRoot(document.querySelector("div")).render(<Page messages={await load(url, "s", headers)} />);
