// An input for an agent's name, which lists the call variables that the agent requires.

import { encodePath, getJson } from "../lib/api.js";
import { createElement, setChildren } from "../lib/dom.js";
import { renderChips } from "../ui/components.js";
import { createNameInput } from "./declaration_inputs.js";

const DEBOUNCE_MS = 200;

export const createAgentInput = () => (value) => {
  const input = createNameInput("/agents")(value);
  const hintNode = createElement("p.help", { "aria-live": "polite" });
  let timer;
  const updateHint = async () => {
    const name = input.read();
    const agent = name && (await getJson(encodePath`/agents/${name}`).catch(() => null));
    if (name !== input.read()) return;
    const names = agent?.required_tool_variables ?? [];
    setChildren(hintNode, names.length > 0 && ["Required call variables: ", renderChips(names)]);
  };
  input.control.addEventListener("input", () => {
    clearTimeout(timer);
    timer = setTimeout(updateHint, DEBOUNCE_MS);
  });
  updateHint();
  return { ...input, node: createElement(".stack.compact", input.node, hintNode) };
};
