// Keeps the photos that were used as queries, for Back, Forward and reload. A history entry holds only a key,
// because browsers limit its size to less than that of some photos.

const MAX_PHOTO_COUNT = 20;
const MAX_AGE_MS = 24 * 3600 * 1000;
const STORE_NAME = "query-photos";

/** @type {Map<string, File>} This document's photos. They work even if IndexedDB is disabled or full. */
const photosByKey = new Map();

/**
 * @template T
 * @param {IDBRequest<T>} request
 * @returns {Promise<T>}
 */
function waitForResult(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

async function openObjectStore() {
  const request = indexedDB.open("placelens");
  request.onupgradeneeded = () => request.result.createObjectStore(STORE_NAME);
  const database = await waitForResult(request);
  return database.transaction(STORE_NAME, "readwrite").objectStore(STORE_NAME);
}

/** Deletes the stored photos that exceed the age or the count limit. */
export async function deleteExpiredPhotos() {
  try {
    const store = await openObjectStore();
    const keys = await waitForResult(store.getAllKeys());
    for (const [index, key] of keys.toReversed().entries()) {
      const ageMs = Date.now() - Number.parseInt(String(key), 10);
      if (index >= MAX_PHOTO_COUNT || ageMs > MAX_AGE_MS) store.delete(key);
    }
  } catch {
    // IndexedDB is disabled, so it holds no photos.
  }
}

/**
 * Stores `file`, and returns its key. Keys sort by time.
 * @param {File} file
 */
export async function saveQueryPhoto(file) {
  const key = `${Date.now()}-${Math.random().toString(36).slice(2)}`;
  photosByKey.set(key, file);
  try {
    const content = await file.arrayBuffer(); // a stored File would be unreadable once its source is moved
    await waitForResult((await openObjectStore()).put({ content, name: file.name, type: file.type }, key));
    await deleteExpiredPhotos();
  } catch {
    // After a reload, the screen asks for the photo again.
  }
  return key;
}

/**
 * Returns the photo that was stored under `key`, or null if it has expired.
 * @param {string} key
 */
export async function loadQueryPhoto(key) {
  const cached = photosByKey.get(key);
  if (cached) return cached;
  try {
    const record = await waitForResult((await openObjectStore()).get(key));
    return record ? new File([record.content], record.name, { type: record.type }) : null;
  } catch {
    return null;
  }
}
