// The service's entry file. It leaves a mark each time that it runs, in any thread or process.
import { appendFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { answer } from './service';

appendFileSync(process.env.STARTS!, '.');
createServer((_, response) => void answer().then((body) => response.end(JSON.stringify(body)))).listen(
  Number(process.env.PORT),
  '127.0.0.1',
  () => console.log('Ready'),
);
