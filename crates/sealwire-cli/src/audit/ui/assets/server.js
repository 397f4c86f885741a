// What the page knows from the server, and where in the page it is.

import { request } from "./request.js";

export { Refused, pause } from "./request.js";

/** Names, the filters' choices, and what the server offers. Filled once, before any view. */
export const setting = {};

/** Moves the token out of the address, so that no link or history entry holds it. */
export function takeToken() {
  const given = new URLSearchParams(location.hash.slice(1));
  if (!given.has("token")) return false;
  localStorage.setItem("token", given.get("token"));
  const wanted = given.get("view") ?? sessionStorage.getItem("wanted");
  history.replaceState(null, "", wanted?.startsWith("#/") ? wanted : "#/envelopes");
  sessionStorage.removeItem("wanted");
  return true;
}

function query(parameters) {
  const given = Object.entries(parameters).filter(([, value]) => (value ?? "") !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const ask = (question, parameters = {}, signal = null) =>
  request(`${question}${query(parameters)}`, localStorage.getItem("token"), { signal });

export const address = (view, parameters = {}) => `#/${view}${query(parameters)}`;

export function here() {
  const [, view, rest] = location.hash.match(/^#\/(\w+)\??(.*)/) ?? [];
  return { view: view ?? "envelopes", parameters: Object.fromEntries(new URLSearchParams(rest)) };
}

/** This address, with some parameters changed. */
export const changed = (parameters) => address(here().view, { ...here().parameters, ...parameters });
