// The Search screen: queries by words, by a photo file or by a stored photo, with filters.

/** @import { SearchValues } from "./search-state.js" */
/** @import { ScreenContext, SetOverview, Settings, TableOverview } from "./types.js" */

import { showDetails } from "./details.js";
import { createElement, createIcon, setChildren } from "./dom.js";
import { createDropZone, createFilePicker } from "./file-input.js";
import { createFilterChips, FilterForm } from "./filter-form.js";
import { createPhoto } from "./photos.js";
import { deleteExpiredPhotos, loadQueryPhoto, saveQueryPhoto } from "./query-photos.js";
import { createEmptyStoreMessage, createSearchNotices } from "./search-notices.js";
import { SearchResults } from "./search-results.js";
import { defineSearchParameters, defineTable, findVectorSet, NO_QUERY } from "./search-state.js";
import { buildScreenUrl, navigateTo, restoreScrollPosition, ScreenState } from "./state.js";
import { createChip, createMessage, createSelect, showToast } from "./ui.js";
import { uploadPhotos } from "./uploads.js";

/** @param {ScreenContext} context */
export async function renderSearchPage({ store, settings, signal }) {
  const tables = store.tables
    .filter(({ name, rows, vector_sets }) => rows && (name === "photos" || vector_sets.length))
    .sort((left, right) => Number(right.name === "photos") - Number(left.name === "photos"));
  if (!tables.length) return createEmptyStoreMessage(settings);
  // The table determines which values of the other parameters are valid.
  const { values } = new ScreenState({ table: defineTable(tables, tables[0].name) }, signal);
  const table = tables.find(({ name }) => name === values.table) ?? tables[0];
  deleteExpiredPhotos();
  return new SearchScreen(settings, tables, table, signal).element;
}

/** @param {SetOverview | undefined} set */
function getInputHint(set) {
  if (!set) return "Embed the photos to search them";
  if (set.takes_text) return set.takes_photos ? "Describe a photo, or drop one here" : "Describe a photo";
  return set.takes_photos ? "Drop or click a photo" : "Click a photo to find similar ones";
}

/**
 * The first click of a double click replaces the results, so the second would hit another photo or button.
 * @param {MouseEvent} event
 */
function ignoreRepeatedClick(event) {
  const isRepeatable = event.target instanceof Element && event.target.closest(".map, .popover");
  if (event.detail > 1 && !isRepeatable) event.stopPropagation();
}

class SearchScreen {
  #settings;
  #table;
  #signal;
  #state;
  #results;
  #textInput = createElement("input", { type: "search", "aria-label": "Words" });
  #photoPicker = createElement(".contents");
  #encoderSelect = createElement(".contents");
  #chips = createElement(".contents");
  #notices = createElement(".notices");
  #isSavingPageCount = false;

  /**
   * @param {Settings} settings
   * @param {TableOverview[]} tables The tables that can be searched, with the default first.
   * @param {TableOverview} table
   * @param {AbortSignal} signal
   */
  constructor(settings, tables, table, signal) {
    this.#settings = settings;
    this.#table = table;
    this.#signal = signal;
    this.#state = new ScreenState(defineSearchParameters(tables, table), signal);
    this.#results = new SearchResults(
      settings,
      table,
      {
        onsimilar: (id) => this.#applyChange({ ...NO_QUERY, id }),
        ondetails: (id) => this.#showDetails(id),
        onarea: (bbox) => this.#applyChange({ bbox }),
        onmore: (pageCount) => this.#savePageCount(pageCount),
      },
      signal,
    );
    const filterForm = new FilterForm(
      table,
      (filter) => this.#applyChange({ filters: [...this.#state.values.filters, filter] }),
      signal,
    );
    this.element = createElement(
      ".search",
      this.#createToolbar(tables),
      this.#notices,
      createElement(".row.chips", filterForm.element, this.#chips, this.#results.status),
      this.#results.element,
      createDropZone("Drop the photo to search by it", (file) => this.#searchByFile(file), signal),
    );
    this.element.addEventListener("click", ignoreRepeatedClick, { capture: true });
    this.#state.subscribe(["set", "text", "id", "photo", "photoKey", "filters", "bbox", "pageCount"], () => {
      if (!this.#isSavingPageCount) this.#showState();
    });
    this.#showState();
  }

  /**
   * Records in the history entry how many pages are shown, without searching again.
   * @param {number} pageCount
   */
  #savePageCount(pageCount) {
    this.#isSavingPageCount = true;
    this.#state.update({ pageCount }, { replace: true });
    this.#isSavingPageCount = false;
  }

  /**
   * Searches with `change` applied. Words that were typed but not yet submitted become the query.
   * @param {Partial<SearchValues>} change
   */
  #applyChange(change) {
    const typedText = this.#textInput.value.trim() || null;
    const hasNewText = !this.#textInput.disabled && typedText !== this.#state.values.text;
    this.#state.update({ ...(hasNewText && { ...NO_QUERY, text: typedText }), ...change, pageCount: 1 });
  }

  /** @param {TableOverview[]} tables */
  #createToolbar(tables) {
    /** @param {SubmitEvent} event */
    const onsubmit = (event) => {
      event.preventDefault();
      this.#applyChange({});
    };
    const tableNames = tables.map(({ name }) => name);
    const canUpload = !this.#settings.read_only && "uri" in this.#table.columns;
    return createElement(
      ".row",
      createElement(
        "form.query",
        { onsubmit, role: "search" },
        createIcon("search"),
        this.#textInput,
        this.#photoPicker,
      ),
      this.#encoderSelect,
      tables.length > 1 &&
        createSelect("Table", tableNames, this.#table.name, (table) =>
          navigateTo(buildScreenUrl("search", { table })),
        ),
      canUpload &&
        createFilePicker("plus", "Add photos", (files) => this.#uploadFiles(files), { multiple: true }),
    );
  }

  async #showState() {
    const { values } = this.#state;
    this.#showControls();
    const photo = values.photo && values.photoKey ? await loadQueryPhoto(values.photoKey) : null;
    if (values !== this.#state.values) return;
    this.#showChips(photo);
    const isCurrent =
      values.photo && !photo
        ? await this.#results.showMessage(values, this.#createMissingPhotoMessage(values.photo))
        : await this.#results.showSearch(values, photo);
    if (isCurrent && !this.#signal.aborted) restoreScrollPosition();
  }

  #showControls() {
    const { values } = this.#state;
    const set = findVectorSet(this.#table, values.set);
    const setNames = this.#table.vector_sets.map(({ name }) => name);
    /** @param {string} name */
    const selectSet = (name) => this.#selectVectorSet(name);
    this.#textInput.value = values.text ?? "";
    this.#textInput.placeholder = getInputHint(set);
    this.#textInput.disabled = !set?.takes_text;
    setChildren(this.#photoPicker, set?.takes_photos && this.#createPhotoPicker("By photo"));
    const hasFocus = this.#encoderSelect.contains(document.activeElement);
    setChildren(
      this.#encoderSelect,
      setNames.length > 1 && createSelect("Encoder", setNames, set?.name ?? null, selectSet),
    );
    if (hasFocus) this.#encoderSelect.querySelector("select")?.focus();
    setChildren(this.#notices, createSearchNotices(this.#settings, this.#table, set, selectSet));
  }

  /** @param {File | null} photo */
  #showChips(photo) {
    const { values } = this.#state;
    const clearQuery = () => this.#applyChange(NO_QUERY);
    const preview = photo ? createFilePreview(photo) : values.id && createPhoto(this.#table.name, values.id);
    const description = createElement("span", `Like ${values.photo ?? "this photo"}`);
    setChildren(
      this.#chips,
      (values.photo || values.id) && createChip([preview, description], clearQuery),
      createFilterChips(values.filters, (filters) => this.#applyChange({ filters })),
      values.bbox &&
        createChip(createElement("span", "In the map area"), () => this.#applyChange({ bbox: null })),
    );
  }

  /** @param {string} text */
  #createPhotoPicker(text) {
    return createFilePicker("photo", text, ([file]) => this.#searchByFile(file));
  }

  /** @param {string} name */
  #createMissingPhotoMessage(name) {
    const text = `It is a search by the file “${name}”, and a link cannot contain a file. Drop or choose the photo to run the search again.`;
    return createMessage(
      "photo",
      "This link lacks its photo",
      createElement("p", text),
      this.#createPhotoPicker("Choose the photo"),
    );
  }

  /**
   * Selects a vector set. The query is kept if the set accepts its kind.
   * @param {string} name
   */
  #selectVectorSet(name) {
    const set = findVectorSet(this.#table, name);
    this.#applyChange({
      set: name,
      ...(!set?.takes_text && { text: null }),
      ...(!set?.takes_photos && { photo: null, photoKey: null }),
    });
  }

  /** @param {File} file */
  async #searchByFile(file) {
    const selectedSet = findVectorSet(this.#table, this.#state.values.set);
    const set = [selectedSet, ...this.#table.vector_sets].find((candidate) => candidate?.takes_photos);
    if (!set) {
      showToast("No encoder has embedded this table's photos, so it cannot be searched by a photo.", "error");
      return;
    }
    const query = { ...NO_QUERY, photo: file.name || "photo", photoKey: await saveQueryPhoto(file) };
    this.#applyChange(set === selectedSet ? query : { ...query, set: set.name });
  }

  /** @param {string} id */
  #showDetails(id) {
    const canSearch = this.#table.vector_sets.length > 0;
    showDetails(this.#table.name, id, canSearch ? this.#state.buildUrl({ ...NO_QUERY, id }) : null);
  }

  /**
   * Uploads `files`, then lists them.
   * @param {File[]} files
   */
  async #uploadFiles(files) {
    const uploadedAt = await uploadPhotos(this.#table.name, files);
    if (!uploadedAt || this.#signal.aborted) return;
    const url = this.#state.buildUrl({
      ...NO_QUERY,
      bbox: null,
      filters: [["uploaded_at", "is from", uploadedAt]],
    });
    navigateTo(url, { refresh: true }); // the table may have new columns
  }
}

/** @param {File} file */
function createFilePreview(file) {
  const src = URL.createObjectURL(file);
  const frame = createElement(".photo");
  const onerror = () => {
    URL.revokeObjectURL(src);
    frame.remove(); // the service reads formats that the browser does not, such as HEIC
  };
  return setChildren(
    frame,
    createElement("img", { src, alt: "", onload: () => URL.revokeObjectURL(src), onerror }),
  );
}
