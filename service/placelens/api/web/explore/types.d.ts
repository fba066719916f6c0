// The bodies of /v1/explore, which api/explore/schemas.py documents.

export type Kind = "numbers" | "classes";
export type Point = [x: number, y: number];

export interface ClassFilter {
  column: string;
  classes: (string | null)[];
}

export interface RangeFilter {
  column: string;
  low: number | null;
  high: number | null;
}

export type Filter = ClassFilter | RangeFilter;

/** The selected regions of `column`, or hexagons if it is null. */
export interface AreaSelection {
  column: string | null;
  ids: string[];
}

export interface ExploreOptions {
  columns: { name: string; kinds: Kind[] }[];
  regions: string[];
  projections: string[];
  has_positions: boolean;
  extent: [west: number, south: number, east: number, north: number] | null;
}

export interface GroupValues {
  measure: "count" | "mean" | "mode" | "share";
  counts: number[];
  values: (number | null)[];
  classes: string[];
}

export interface Outlines {
  step: number;
  rings: number[][][];
}

export interface Areas extends GroupValues {
  layout: string;
  ids: string[] | null;
  outlines: Outlines | null;
  resolution: number | null;
  omitted_region_count: number;
  outlined_hexagons: Outlines;
}

export interface ProjectionBins extends GroupValues {
  extent: [left: number, bottom: number, right: number, top: number];
  bins_per_axis: number;
  bins: number[];
}

export interface Distribution {
  classes: string[];
  edges: number[];
  totals: number[];
  counts: number[];
}
