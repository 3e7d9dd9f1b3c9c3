// The current session. It only controls what is displayed; the API authorizes every request.

import { getJson } from "./api.js";

export const session = {};

export async function fetchSession() {
  return Object.assign(session, await getJson("/auth/session"));
}

/**
 * `permission` is a scope, a form tool's name, "admin", "tools" (call tools other than form tools),
 * "approvals" (decide calls or jobs) or "accounts" (manage users and credentials).
 */
export function hasPermission(permission) {
  if (permission === "admin") return session.is_admin;
  if (permission === "accounts")
    return hasPermission("manage") && session.organization === "default";
  if (permission === "approvals") return hasPermission("approve") || hasPermission("get_job");
  if (permission === "tools") return hasPermission("call") && !session.forms_only;
  return session.scopes.includes(permission) || session.form_tools.includes(permission);
}
