// The editor for models: the deployment's with the admin key, and otherwise the organisation's.

import {
  createLineListInput,
  createSecretInput,
  createSelect,
  createTextInput,
} from "../inputs/basic.js";
import { defineField } from "../inputs/group.js";
import { createElement } from "../lib/dom.js";
import { session } from "../lib/session.js";
import { renderAlert, renderCard, renderChips } from "../ui/components.js";
import { createPageFetcher } from "../ui/list.js";
import { createDescriptionField, createNameField, createTimeoutField } from "./common.js";
import { renderRecordList } from "./editor.js";

/** @type {import("./editor.js").Resource} */
export const modelResource = {
  url: "/models",
  title: "Models",
  itemName: "model",
  icon: "chip",
  subtitle: "The language models that agents, turns and the assistant use.",
  emptyHint: "Add a provider's model, or one that you host.",
  columns: {
    Provider: (row) => row.provider,
    Model: (row) => createElement("code", row.model ?? row.name),
    Fallbacks: (row) => renderChips(row.fallbacks, "None"),
  },
  renderListContent: renderModelList,
  renderDetails: (record) => record.warnings?.map((warning) => renderAlert("warning", warning)),
  fields: [
    "General",
    createNameField("main"),
    createDescriptionField(),
    "Provider",
    defineField("provider", "API", createSelect(["openai-responses", "openai-chat", "anthropic"]), {
      halfWidth: true,
    }),
    defineField("model", "The provider's name for it", createTextInput(), { halfWidth: true }),
    defineField("base_url", "Base URL", createTextInput(), {
      help: "Leave it empty for the provider's own.",
    }),
    defineField("api_key", "API key", createSecretInput({ removable: true }), { halfWidth: true }),
    createTimeoutField(600),
    defineField("fallbacks", "Fallbacks", createLineListInput(), {
      help: "One model on each line. They are tried in order if this one is overloaded or unreachable.",
    }),
  ],
};

/** The first page of `/models` also has the names that the caller may use but not edit. */
async function renderModelList() {
  let sharedNames = [];
  const fetchPage = async (cursor, limit) => {
    const page = await createPageFetcher("/models")(cursor, limit);
    if (!cursor) {
      const sharedModels = page.data.filter((row) => !row.provider && row.owned_by === "sidelane");
      sharedNames = sharedModels.map((row) => row.name);
    }
    return { ...page, data: page.data.filter((row) => row.provider) };
  };
  const modelList = await renderRecordList(modelResource, { fetchPage });
  const audience = session.is_admin ? "Every organisation" : "Only your organisation";
  return [
    createElement("p.muted", `${audience} can use the models that you add.`),
    modelList,
    sharedNames.length > 0 && renderCard("Provided by the deployment", renderChips(sharedNames)),
  ];
}
