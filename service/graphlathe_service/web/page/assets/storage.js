// What the browser keeps. It may refuse to keep anything, and the page then works all the same.

import { root } from "./server.js";

const NAME = `graphlathe${root}`;
const DAY = 24 * 3600 * 1000;
const MOST_KEPT_BYTES = 256e6;

function shelf(storage) {
  const tried = (action) => {
    try {
      return action(window[storage]);
    } catch {
      return null;
    }
  };
  return {
    get: (key) => tried((store) => JSON.parse(store.getItem(`${NAME} ${key}`))),
    set: (key, value) => tried((store) => store.setItem(`${NAME} ${key}`, JSON.stringify(value))),
    clear: () => tried((store) => Object.keys(store).forEach((key) => key.startsWith(`${NAME} `) && store.removeItem(key))),
  };
}

export const inTab = shelf("sessionStorage");
export const inBrowser = shelf("localStorage");

/** Only IndexedDB can hold files. Each tab's lie under the time when it last changed them, and go after a day. */
function withFiles(action) {
  return new Promise((resolve) => {
    const opening = indexedDB.open(NAME);
    opening.onupgradeneeded = () => opening.result.createObjectStore("files");
    opening.onerror = () => resolve();
    opening.onsuccess = () => {
      const transaction = opening.result.transaction("files", "readwrite");
      const store = transaction.objectStore("files");
      store.delete(IDBKeyRange.upperBound(Date.now() - DAY));
      const request = action(store);
      transaction.oncomplete = () => resolve(request?.result);
      transaction.onabort = () => resolve();
      opening.result.close();
    };
  }).catch(() => {});
}

export function keepFiles(files) {
  const [old, key] = [inTab.get("files")?.key, Date.now()];
  const fits = files.reduce((sum, { file }) => sum + file.size, 0) <= MOST_KEPT_BYTES;
  inTab.set("files", { key, names: files.map(({ file }) => file.name) });
  return withFiles((store) => {
    if (old) store.delete(old);
    if (fits) store.put(files, key);
  });
}

/** The files that this tab had before it was left, or else the names of those that could not be kept. */
export async function keptFiles() {
  const { key = 0, names = [] } = inTab.get("files") ?? {};
  const files = await withFiles((store) => store.get(key));
  return { files: files ?? [], lost: files ? [] : names };
}

export function forgetEverything() {
  inTab.clear();
  inBrowser.clear();
  return withFiles((store) => store.clear());
}
