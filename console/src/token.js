// Keeps the admin token for as long as the tab is open.

const STORAGE_KEY = "weir-token";
const LINK_PREFIX = "#token=";

export const token = {
  get: () => sessionStorage.getItem(STORAGE_KEY),
  /** @param {string} secret */
  set: (secret) => sessionStorage.setItem(STORAGE_KEY, secret.trim()),
  forget: () => sessionStorage.removeItem(STORAGE_KEY),
};

/** Moves a sign-in link's token out of the address bar, where it would be copied along with the page's address. */
export function takeTokenFromLink() {
  if (!location.hash.startsWith(LINK_PREFIX)) return;
  const written = location.hash.slice(LINK_PREFIX.length);
  history.replaceState(null, "", "#/");
  try {
    token.set(decodeURIComponent(written));
  } catch {
    // A bare % is part of the token.
    token.set(written);
  }
}
