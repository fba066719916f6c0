// Adds photos to the store.

import { postJson, readAsDataUrl } from "./api.js";
import { formatCount } from "./format.js";
import { getErrorText, showToast } from "./ui.js";

const MAX_BATCH_BYTES = 20e6;
const MAX_BATCH_PHOTOS = 64;

/**
 * Uploads `files`, and reports the outcome in toasts.
 * @param {string} table
 * @param {File[]} files
 * @returns {Promise<string | null>} The first row's `uploaded_at`, or null if no photo was stored.
 */
export async function uploadPhotos(table, files) {
  const progressToast = showToast(`Adding ${formatCount(files.length, "photo")}…`, "progress");
  let addedCount = 0;
  let storedCount = 0;
  let uploadedAt = null;
  try {
    for (const batch of splitIntoBatches(files)) {
      const photos = await Promise.all(
        batch.map(async (file) => ({ name: file.name, image: await readAsDataUrl(file) })),
      );
      const response = await postJson("photos", { table, photos });
      addedCount += response.added;
      storedCount += response.ids.filter(Boolean).length;
      if (storedCount) uploadedAt ??= response.uploaded_at.slice(0, 19).replace("T", " ");
      for (const note of response.notes) showToast(note, "error");
    }
    const duplicateCount = storedCount - addedCount;
    const suffix = duplicateCount ? ` The store already had ${formatCount(duplicateCount, "photo")}.` : "";
    showToast(`Added ${formatCount(addedCount, "new photo")}.${suffix}`);
  } catch (error) {
    const prefix = addedCount ? `Added ${formatCount(addedCount, "photo")}, then stopped. ` : "";
    showToast(prefix + getErrorText(error), "error");
  }
  progressToast.remove();
  return uploadedAt;
}

/**
 * Splits `files` into batches that each fit in one request.
 * @param {File[]} files
 */
function splitIntoBatches(files) {
  /** @type {File[][]} */
  const batches = [];
  let batchBytes = Number.POSITIVE_INFINITY;
  for (const file of files) {
    if (batchBytes + file.size > MAX_BATCH_BYTES || batches.at(-1)?.length === MAX_BATCH_PHOTOS) {
      batches.push([]);
      batchBytes = 0;
    }
    batchBytes += file.size;
    batches.at(-1)?.push(file);
  }
  return batches;
}
