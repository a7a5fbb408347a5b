// What the server's status and admin APIs answer.

export type Attributes = Record<string, string>;
export type Role = "read" | "rules" | "keys" | "admin";

export interface Caller { name: string | null; roles: string[]; sets: string[] | null }

export type Counts = Record<"allowed" | "denied" | "shadow_denied" | "denied_elsewhere" | "passed_over" | "tokens_demanded", number>;
export interface KeyCount { key: string; requests: number }
export interface KeyUse { key: string; pace: number; fill: number }
export interface TopKeys { busiest: KeyCount[]; most_denied: KeyCount[]; fullest: KeyUse[] }

export interface Limit { text: string; per: string; mode: string; is_per_node?: true; is_slow?: true; has_usage?: true }
export interface Rule {
  name: string;
  limit: Limit;
  local: Counts;
  clients: Counts | null;
  per_second: Counts;
  fullest: KeyUse | null;
}

export interface Alert {
  alert: string;
  severity: string;
  rule: string | null;
  key: string | null;
  value: number;
  peak: number;
  message: string;
  since: string;
  until: string | null;
}

export interface FleetNode {
  name: string;
  address: string | null;
  role: string;
  state: "up" | "unknown" | "lost";
  degraded: boolean;
  leases: number;
  rules_checksum: number;
  allowed_per_second: number;
  denied_per_second: number;
  p99_ms: number | null;
}

export interface RuleSet {
  name: string;
  source: string;
  version: number;
  digest: string;
  rules: number;
  loaded_at: string | null;
  error: string | null;
  edit_at: string | null;
}

export interface TemporaryLimit { rule: string; attributes: Attributes; limit: string; until: string }

export interface Shedding {
  rule: string;
  key: string | null;
  priority: number;
  level: number;
  demand: number;
  limit: number;
  shadow: boolean;
  priorities: { condition: string | null; demand: number; share: number; keys: number; keys_held: number }[];
}

export interface Status {
  version: string;
  now: string;
  started: string;
  decision_p99_ms: number | null;
  store_p99_ms: number | null;
  rules: Rule[];
  alerts: Alert[];
  resolved: Alert[];
  covers_fleet: boolean;
  nodes: FleetNode[];
  silent_nodes: FleetNode[];
  live: {
    version: number;
    rules: number;
    error: string | null;
    disk_error: string | null;
    sets: RuleSet[];
    emergency: string;
    emergency_until: string | null;
    temporary_limits: TemporaryLimit[];
    temporary_limit_count: number;
    tables: { name: string; rows: number }[];
  };
  memory: { keys: number; max_keys: number; overflowed: number; save_failures: number };
  store: { address: string; degraded: boolean; errors: number; last_error: string | null; leases: number; leased_decisions: number } | null;
  breakers: { node: string; rule: string; key: string; position: string }[];
  tightened: { node: string; rule: string; key: string; usual: number; allowed: number; shadow: boolean }[];
  shedding: Shedding[];
  changes: { at: string; rule: string; key: string | null; event: string; reason: string }[];
  webhook: { sent: number; failed: number; dropped: number; error: string | null } | null;
}

export interface Point { at: number; demanded: number; issued: number; limit: number | null; use: number }
export interface History { step: number; seconds: number; shows_use: boolean; points: Point[] }

export interface Change { version: number; diff: string; warnings: string[]; merged?: string; rows?: number }
export interface Version { version: number; at: string; by: string; note: string }

export interface Decision {
  allowed: boolean;
  reason?: string | null;
  rule: string | null;
  remaining: number | null;
  retry_after_ms: number | null;
  wait_ms: number;
  degraded?: boolean;
}
export interface Explanation { decision: Decision; rules: (Decision & { rule: string; key: string; quota: string; mode: string; retry_is_estimate?: boolean })[] }

export interface KeyState {
  set: string;
  rule: string;
  key: string;
  quota: string;
  limit: number | null;
  remaining: number | null;
  retry_after_ms: number | null;
  reset_ms: number;
  degraded: boolean;
  temporary_until: string | null;
  reason?: string | null;
  looked_up?: Attributes;
  used?: number | null;
}

export interface Denial {
  time: string;
  first_time: string;
  count: number;
  id: string | null;
  trace_id: string | null;
  rule: string | null;
  key: string | null;
  reason: string;
  shadow: boolean;
  node: string;
}
export interface Denials { denials: Denial[]; unlisted: number }

export interface UsagePage {
  period: string;
  keys: { attributes: Attributes; used: number; limit: number | null }[];
  next: string | null;
}

declare global {
  /** The page loads Chart.js before its modules. */
  interface Window { Chart: typeof import("chart.js").Chart }
}
