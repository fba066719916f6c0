// Types that the modules share. Only the type checker reads this file.

/** A column's value. An integer that a number cannot represent exactly is a bigint. */
export type Value = string | number | bigint | boolean | null | Value[] | { [name: string]: Value };
export type ColumnType = "text" | "number" | "boolean" | "date" | "other";

/** A row's id and the columns that the request named. */
export interface Row {
  id: string;
  // biome-ignore lint/suspicious/noExplicitAny: only the caller knows the types of the columns that it named
  [column: string]: any;
}

export interface SetOverview {
  name: string;
  dimensions: number;
  vectors: number;
  takes_photos: boolean;
  takes_text: boolean;
}

export interface TableOverview {
  name: string;
  rows: number;
  columns: Record<string, ColumnType>;
  vector_sets: SetOverview[];
}

/** The response of GET /v1/store. */
export interface StoreOverview {
  tables: TableOverview[];
  runs: string[];
}

/** The response of GET /v1/settings. */
export interface Settings {
  read_only: boolean;
  base_map: string | null;
  base_map_credit: string;
  /** The store's URI, quoted for a shell. */
  store_argument: string;
}

/** The argument of a screen's render function. */
export interface ScreenContext {
  store: StoreOverview;
  settings: Settings;
  /** Aborts when the screen is replaced. */
  signal: AbortSignal;
}

/** Content for an element. Arrays are flattened, and null, undefined and false are omitted. */
export type Child = Node | string | number | false | null | undefined | Child[];

type ElementOfTag<Tag> = Tag extends keyof HTMLElementTagNameMap
  ? HTMLElementTagNameMap[Tag]
  : HTMLDivElement;

/** The element type for a selector such as "a.button", "input" or ".card". */
export type ElementOf<Selector> = ElementOfTag<Selector extends `${infer Tag}.${string}` ? Tag : Selector>;

/** An element's writable properties, with CSS declarations as `style`, and ARIA attributes. */
export type Properties<E> = Partial<Omit<E, "style" | "list">> & {
  style?: Record<string, string | number>;
  list?: string;
  [attribute: `aria-${string}`]: string | number | boolean;
};

declare global {
  interface JSON {
    rawJSON(text: string): unknown;
    parse(
      text: string,
      reviver: (key: string, value: unknown, context: { source: string }) => unknown,
    ): unknown;
  }
}
