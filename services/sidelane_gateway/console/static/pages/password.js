// The dialog in which the signed-in user changes their password.

import { defineField } from "../inputs/group.js";
import { putJson } from "../lib/api.js";
import { createElement } from "../lib/dom.js";
import { reloadRoute } from "../lib/router.js";
import { showToast } from "../ui/components.js";
import { showFormDialog } from "../ui/dialogs.js";

export const PASSWORD_HELP = "At least 12 characters. A few unrelated words work well.";

const createPasswordInput = (autocomplete) => () => {
  const node = createElement("input", { type: "password", autocomplete });
  return { node, read: () => node.value };
};

const FIELDS = [
  defineField("current_password", "Current password", createPasswordInput("current-password")),
  defineField("new_password", "New password", createPasswordInput("new-password"), {
    help: PASSWORD_HELP,
  }),
  defineField("repetition", "New password again", createPasswordInput("new-password"), {
    validate: (repetition, { new_password }) => {
      if (repetition !== new_password) throw new Error("The two passwords differ.");
    },
  }),
];

export async function showPasswordDialog() {
  const isChanged = await showFormDialog({
    title: "Change your password",
    fields: FIELDS,
    submitLabel: "Change password",
    submit: ({ current_password, new_password }) =>
      putJson("/auth/session/password", { current_password, new_password }),
  });
  if (!isChanged) return;
  showToast("Your password is changed, and your other sessions have ended.");
  // The user's editor would save against the previous version.
  if (location.hash.startsWith("#/users/")) reloadRoute();
}
