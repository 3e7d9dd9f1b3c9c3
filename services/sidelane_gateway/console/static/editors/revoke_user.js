// The action that deletes a user even if schedules run with their permissions.

import { postJson } from "../lib/api.js";
import { navigateTo } from "../lib/router.js";
import { renderButton, showToast } from "../ui/components.js";
import { confirmAction } from "../ui/dialogs.js";

const CONFIRMATION_TEXT =
  "This deletes the user and their keys at once. Their schedules fail until they are taken over.";

export function createRevokeButton(user) {
  return renderButton("Revoke access", async () => {
    if (!(await confirmAction(`Revoke the access of ${user.name}?`, CONFIRMATION_TEXT, "Revoke")))
      return;
    await postJson(`/users/${user.id}/revoke`);
    showToast(`Deleted ${user.name}.`);
    navigateTo("#/users");
  });
}
