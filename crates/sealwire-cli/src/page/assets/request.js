// Asking a page's own server.

export class Refused extends Error {
  constructor(status, why) {
    super(why);
    this.status = status;
  }
}

export async function request(path, token, options = {}) {
  const headers = { Authorization: `Bearer ${encodeURIComponent(token)}` };
  const response = await fetch(`api/${path}`, { ...options, headers });
  if (!response.ok) throw new Refused(response.status, await response.text());
  return response.json();
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));
