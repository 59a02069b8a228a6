// The same service as a route of Next.js.
import { appendFileSync } from 'node:fs';
import { answer } from '../../../src/service';

if (process.env.STARTS) appendFileSync(process.env.STARTS, '.');

export async function POST(): Promise<Response> {
  return Response.json(await answer());
}
