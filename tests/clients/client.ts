// Uses the TypeScript client that .ci/clients generates. Usage: node client.js URL TOKEN.

import assert from 'node:assert/strict';
import createClient from 'openapi-fetch';
import type { paths } from './generated.d.ts';

const [baseUrl, token] = process.argv.slice(2);
const client = createClient<paths>({ baseUrl, headers: { Authorization: `Bearer ${token}` } });
const path = { topic: 'typescript' };

const topic = await client.POST('/api/v1/topics', { body: { name: path.topic, accept: { kind: 'token' } } });
assert.equal(topic.data?.retention, '7d');

const sent = await client.POST('/in/{topic}', {
  params: { path, header: { 'Idempotency-Key': '1' } },
  body: { coffees: 2 },
});
assert.equal(sent.data?.offset, 0);

const page = await client.GET('/api/v1/topics/{topic}/events', { params: { path, query: { consistency: 'strong' } } });
assert.deepEqual(
  page.data?.events.map(event => [event.id, atob(event.body_base64)]),
  [[sent.data?.id, '{"coffees":2}']],
);

const missing = await client.GET('/api/v1/topics/{topic}', { params: { path: { topic: 'missing' } } });
assert.equal(missing.error?.status, 404);
