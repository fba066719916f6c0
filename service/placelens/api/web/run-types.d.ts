// Types of the responses on runs and review. Only the type checker reads this file.

import type { Row } from "./types.js";

/** A class, or in regression a number. */
export type Outcome = string | number | bigint | boolean;
export type Metrics = Record<string, number | null>;

/** An item of GET /v1/runs. */
export interface RunSummary {
  name: string;
  table: string;
  label: string;
  bag: string | null;
  classes: Outcome[];
}

/** The response of GET /v1/runs/RUN. */
export interface RunRecord {
  name: string;
  photo_table: string;
  task: { table: string; label: string; bag: string | null };
  inputs: { paired: boolean; sets: { name: string; encoder: { text?: string | null } | null }[] };
  counts: { rows: number; tested: number };
  split: { description: string };
  classes: Outcome[];
  positive: Outcome | null;
  metrics: Metrics;
  intervals: Record<string, (number | null)[]>;
  baselines: Record<string, Metrics>;
  random_split: Metrics | null;
  per_class: { class: Outcome; count: number; precision: number; recall: number; f1: number }[];
  confusion: number[][] | null;
  photos_help: boolean | null;
  verdict: string;
  notes: string[];
}

export interface RowPage {
  total: number;
  rows: Row[];
}

/** A held-out bag. */
export interface Bag {
  id: string;
  label: Outcome;
  prediction: Outcome;
  confidence?: number;
}

/** A class as text, or null for "cannot tell". */
export type Label = string | null;
export type Queue = "uncertain" | "errors" | "random" | "reviewed" | "audited";

export interface ReviewRow extends Row {
  /** The reviewed label that the store has, as far as this tab knows. */
  savedLabel?: Label;
  /** The label that was chosen last, which may still be in the outbox. */
  assignedLabel?: Label;
}

export interface Audit {
  compared: number;
  agreed: number;
  sampled: number;
  accuracy: number | null;
  interval: [number, number] | null;
  unverified: number;
}

/** The response of POST /v1/runs/RUN/review. */
export interface ReviewResponse {
  column: string;
  photo_table: string;
  classes: Outcome[];
  class_keys: Record<string, string>;
  rows: ReviewRow[];
  total: number | null;
  reviewed: number;
  audit: Audit;
  notes: string[];
}

export interface LabelConflict {
  label: Label;
  earlier_label: Label;
  earlier_by: string | null;
}
