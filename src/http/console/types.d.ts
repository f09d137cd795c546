// Types for the console's JSDoc comments. Only the type checker reads this file: the node does not serve it.
//
// The API types list the fields that the console uses. docs/reference.md has the rest.

/** A time in RFC 3339 form. */
export type Timestamp = string;
/** A length of time, such as "30s" or "7d". */
export type Duration = string;
/** A JSON merge patch, or the settings of something new. */
export type Patch = Record<string, unknown>;
/** Where a page of a list starts. */
export type Cursor = string | number;
/** A page of a list, whose items are in the field `Key`. */
export type Page<Key extends string, Item> = Record<Key, Item[]> & { next: Cursor | null };

declare global {
  interface JSON {
    /** A value that `stringify` writes as exactly `text`. */
    rawJSON(text: string): object;
  }
}

// Users and credentials

export type Quota = { topics?: number; subscriptions?: number; bytes?: number };

export type UserRole = 'admin' | 'member';
export type Right = 'publish' | 'subscribe' | 'manage' | 'monitor';

export type User = {
  name: string;
  role: UserRole;
  public_key: string | null;
  has_password: boolean;
  quota?: Quota;
  etag: string;

  created_at: Timestamp;
};

/** A token or a session. Only a token has a name. */
export type Credential = {
  id: string;
  name: string | null;
  user: string;
  role: UserRole | null;
  quota?: Quota | null;

  scope: { rights: Right[]; topics: string[] | null; subjects: string[] } | null;
  created_at: Timestamp;
  expires_at: Timestamp | null;
};

// Topics and events

/** Who may send to a topic. Only the kinds that verify a signature have secrets. */
export type Accept = { kind: string; secrets?: string[] };

export type Topic = {
  name: string;
  accept: Accept;
  ack: 'received' | 'quorum' | 'fleet';
  retention: Duration;
  delayed: number;
  owner: string | null;
  grants: Record<string, Right[]>;
  encrypt_to?: string[];
  /** The offset that the next event will get. */
  next: number;
  events: number;
  bytes: number;
  /** The user's own rights. */
  rights: Right[];
  etag: string;
};

/** What a change of a topic would do. */
export type TopicPreview = { expiring: number; warnings: string[] };

export type TopicEvent = {
  id: string;
  offset: number;
  received_at: Timestamp;
  method: string;
  path: string;
  query: string | null;
  headers: [name: string, value: string][];
  body_base64: string;
  /** The length of the whole body, if only its start was asked for. */
  body_bytes?: number;
  match?: { part: string; before: string; text: string; after: string };
  erased?: boolean;
};

/** One page of a search for events. If `more` is set, the search can continue from the offset `next`. */
export type EventSearchPage = { events: TopicEvent[]; next: number | null; more: boolean };

// Subscriptions and deliveries

export type Subscription = {
  name: string;
  topic: string;
  kind: 'push' | 'pull' | 'machine';
  instances?: number;
  parked?: number;
  labels?: Record<string, number>;
  transitions?: Record<string, Record<string, number>>;
  /** This is absent for a pull subscription, as are `headers` and `sign`. */
  url?: string;
  leased?: number;
  last_worker_at?: Timestamp;
  order: { kind: 'resource' | 'strict' | 'none' | 'header' | 'json'; name?: string; pointer?: string };
  concurrency: number;
  rate: number | null;
  timeout: Duration;
  retry: { waits: Duration[]; give_up_on: number[]; disable_on: number[] };
  success: number[] | null;
  filter: object | null;
  headers?: Record<string, string>;
  sign?: { kind: 'standard-webhooks' | 'ed25519' | 'provider' | 'none' };
  sign_follows_topic: boolean;
  ca?: string;
  client_cert?: string;
  public_key: string | null;
  /** Present only in the response that creates or rotates the secret. */
  secret?: string;
  /** Such as "delivering", "down", "paused" or "disabled". The API may add states. */
  state: string;
  backlog: number;
  delivered: number;
  dead: number;
  expired: number;
  filtered: number;
  rejected: number;
  cancelled: number;
  retrying: number;
  blocked_keys: number;
  last_error: string | null;
  state_since: Timestamp | null;
  oldest_pending: number | null;
  oldest_pending_at: Timestamp | null;
  warnings?: string[];
  may: Action[];
  etag: string;
};

/** What a user may do to a subscription. */
export type Action = 'control' | 'filter' | 'hand-over' | 'delete';

export type SubscriptionPage = Page<'subscriptions', Subscription> & { total: number };

/** The answer to a replay or a cancel. */
export type ActionResult = Subscription & { count: number; count_is_exact: boolean };

export type Attempt = {
  at: Timestamp;
  /** Null if the subscriber sent no response. */
  status: number | null;
  /** Null if the attempt succeeded. */
  error: string | null;
  duration_ms: number;
  response: string;
};

export type Delivery = {
  subscription: string;
  state: string;
  attempts: Attempt[];
  waiting_for?: { reason: string; until?: Timestamp; offset?: number };
  may: Action[];
};

/** A dead letter, or a pending event that has failed. */
export type TroubledEvent = {
  offset: number;
  method: string;
  path: string;
  attempts: number;
  /** The time of the last attempt. */
  at: Timestamp | null;
  error: string | null;
  leased_at?: Timestamp;
  /** The time of the next attempt, or the end of the lease. */
  until?: Timestamp | null;
  blocks_key?: boolean;
};

export type Alert = {
  offset: number;
  type: string;
  timestamp: Timestamp;
  text: string;
  data: { topic?: string; subscription?: string; error?: string | null };
};

// Status

/** Totals over everything that the user may see. */
export type Statistics = {
  topics: number;
  subscriptions: number;
  events: number;
  backlog: number;
  delivered: number;
  dead: number;
  /** How many subscriptions are in each state. */
  states: Record<string, number>;
};

export type MemberStatus = {
  id: number;
  name: string;
  address: string;
  role: 'leader' | 'follower' | 'learner';
  live: boolean;
  applied: number | null;
  lag: number | null;
  lease: Duration | null;
};

export type ClusterStatus = { leader: number | null; term: number; tip: number; nodes: MemberStatus[] };

export type NodeStatus = {
  id: number;
  version: string;
  /** `state` is the path from a subsystem's outermost state to its innermost. */
  subsystems: { name: string; state: string[]; queued: number }[];
  log: { bytes: number };
  /** The progress of catch-up, while the node fetches chunks from its peers. */
  sync: { bytes: number; total_bytes: number } | null;
  damage: string[];
  pauses_delivery: boolean;
};

// Page building

/** What an element can contain. Lists are flattened. `null`, `undefined` and `false` add nothing. */
export type Content = Node | string | number | false | null | undefined | Content[];

/** An element's attributes. A function is an event handler, under a name such as `onclick`. */
export type Attributes = Record<string, string | number | boolean | null | undefined | ((event: Event) => void)>;

/** The element type for a tag name that may be followed by classes, such as "div.card". */
export type ElementFor<Selector extends string> = Selector extends `${infer Tag}.${string}`
  ? ElementFor<Tag>
  : Selector extends keyof HTMLElementTagNameMap
    ? HTMLElementTagNameMap[Selector]
    : Element;

/** The CSS class that colours a badge or a notice. */
export type Tone = 'good' | 'warn' | 'bad';

/** A table's columns: each key is a heading, and its function gives a row's cell. */
export type Columns<Row> = Record<string, (row: Row) => Content>;

export type FieldKind =
  | 'text'
  | 'password'
  | 'datetime-local'
  | 'number'
  | 'boolean'
  | 'words'
  | 'statuses'
  | 'multiline'
  | 'lines'
  | 'headers'
  | 'values-by-name'
  | 'words-by-name'
  | 'json';

/** One field of a form. */
export type Field = {
  /** The path of its value, such as "retry.waits". */
  name: string;
  label: string;
  kind?: FieldKind;
  hint?: string;
  /** The title of the folded part of the form that it is in. */
  section?: string;
  /** Makes it a drop-down list. An option is a value, or a value and its text. */
  options?: (string | string[])[];
  /** It is shown only while the `kind` beside it, such as `order.kind`, has one of these values. */
  forKinds?: string[];
  /** It is hidden while the form's field `kind` has this value. */
  hiddenForKind?: string;
  /** Emptying this field removes the whole setting that it is part of. */
  isEssential?: boolean;
  /** What an empty text means, if not the default. */
  whenEmpty?: unknown;
  required?: boolean;
  placeholder?: string;
  autocomplete?: string;
};

export interface DelayedEvent {
  id: string;
  name: string | null;
  due_at: string;
  method: string;
  path: string;
}

export interface Schedule {
  name: string;
  cron?: string;
  every?: Duration;
  time_zone: string;
  state: 'active' | 'paused';
  last_run: string | null;
  last_error?: string;
  next_runs: string[];
  etag: string;
}

/** An instance of a durable machine. A list leaves out its state, timers and steps. */
export interface Instance {
  key: string;
  label: string | null;
  label_since: Timestamp | null;
  version: number;
  parked: boolean;
  parked_at?: number;
  failing_at?: number;
  state: unknown;
  timers: Record<string, Timestamp>;
  steps: { offset: number; at: Timestamp }[];
}
