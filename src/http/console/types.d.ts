// Types for the console's JSDoc comments. Only the type checker reads this file: the node does not serve it.
//
// The API types list the fields that the console uses. docs/reference.md has the rest.

/** A time in RFC 3339 form. */
export type Timestamp = string;
/** A length of time, such as "30s" or "7d". */
export type Duration = string;
export type Json = string | number | boolean | null | Json[] | JsonObject;
export type JsonObject = { [key: string]: Json | undefined };

// Users and credentials

export type UserRole = 'admin' | 'member';
export type Right = 'publish' | 'subscribe' | 'manage' | 'monitor';

export type User = {
  name: string;
  role: UserRole;
  public_key: string | null;
  has_password: boolean;
  created_at: Timestamp;
};

/** A token or a session. Only a token has a name. */
export type Credential = {
  id: string;
  name: string | null;
  user: string;
  role: UserRole | null;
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
  owner: string | null;
  grants: Record<string, Right[]>;
  encrypt_to?: string[];
  /** The offset that the next event will get. */
  next: number;
  events: number;
  bytes: number;
};

export type TopicEvent = {
  id: string;
  offset: number;
  received_at: Timestamp;
  method: string;
  path: string;
  query: string | null;
  headers: [name: string, value: string][];
  body_base64: string;
};

/** One page of a search for events. If `more` is set, the search can continue from the offset `next`. */
export type EventSearchPage = { events: TopicEvent[]; next: number | null; more: boolean };

// Subscriptions and deliveries

export type Subscription = {
  name: string;
  topic: string;
  url: string;
  order: { kind: 'resource' | 'strict' | 'none' | 'header' | 'json'; name?: string; pointer?: string };
  concurrency: number;
  rate: number | null;
  timeout: Duration;
  retry: { waits: Duration[]; give_up_on: number[]; disable_on: number[] };
  success: number[] | null;
  filter: JsonObject | null;
  headers: Record<string, string>;
  sign: { kind: 'standard-webhooks' | 'ed25519' | 'provider' | 'none' };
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
  last_error: string | null;
};

export type Attempt = {
  at: Timestamp;
  /** Null if the subscriber sent no response. */
  status: number | null;
  /** Null if the attempt succeeded. */
  error: string | null;
  duration_ms: number;
  response: string;
};

export type Delivery = { subscription: string; state: string; attempts: Attempt[] };

export type DeadLetter = {
  offset: number;
  method: string;
  path: string;
  attempts: number;
  /** The time of the last attempt. */
  at: Timestamp | null;
  error: string | null;
};

/** The item type of each paged list, by the response field that holds the items. */
export type ListItems = {
  users: User;
  tokens: Credential;
  sessions: Credential;
  topics: Topic;
  subscriptions: Subscription;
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
  /** The subscriptions that are furthest behind. */
  worst: Subscription[];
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

/** One field of a form. It is a drop-down list if it has `options`. */
export type Field = {
  name: string;
  label: string;
  hint?: string | false;
  options?: string[];
  required?: boolean;
  readonly?: boolean;
  placeholder?: string;
  autocomplete?: string;
} & ({ type: 'json'; value?: Json } | { type?: 'number' | 'password'; value?: string | number | null });
