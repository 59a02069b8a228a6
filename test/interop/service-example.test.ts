// examples/service as its command, with its page in Chromium. SCREENSHOT names a file for a picture of the page.
import { execFileSync } from 'node:child_process';
import { readdirSync } from 'node:fs';
import { setTimeout as sleep } from 'node:timers/promises';
import { chromium, type Browser, type Page } from 'playwright-core';
import { startExample } from '../support/examples';
import { useScratch } from '../support/scratch';

const inScratch = useScratch();
const BLANK = Array<number>(784).fill(0);

let browser: Browser | undefined;
afterEach(() => browser?.close());

async function serve() {
  // The browser needs a core too.
  const service = startExample('service', ['--port', '0', '--out', inScratch()], { OMP_NUM_THREADS: 1 });
  const [url] = await service.printed(/http:\/\/127\.0\.0\.1:\d+/);
  const post = (route: string, body: object): Promise<Response> =>
    fetch(url + route, {
      method: 'POST',
      headers: { 'content-type': 'application/json' },
      body: JSON.stringify(body),
    });
  return { ...service, url, post };
}

async function open(url: string): Promise<Page> {
  const executablePath = execFileSync('which', ['chromium'], { encoding: 'utf8' }).trim();
  browser = await chromium.launch({ executablePath, args: ['--disable-gpu', '--disable-quic'] });
  const page = await browser.newPage({ viewport: { width: 1120, height: 700 } });
  page.setDefaultTimeout(90_000);
  await page.goto(url);
  return page;
}

/** Draws one stroke on a clean pad, and gives the digit that the page then shows. */
async function draw(page: Page, stroke: number[][]): Promise<string | null> {
  await page.click('#clear');
  const pad = (await page.locator('#pad').boundingBox())!;
  for (const [index, [x, y]] of stroke.entries()) {
    await page.mouse.move(pad.x + x, pad.y + y, { steps: 2 });
    if (index === 0) await page.mouse.down();
  }
  await page.mouse.up();
  return page.locator('#digit:not(:empty)').textContent();
}

test('the page plots the loss as a job trains, and then its model reads drawn digits', async () => {
  const { url, post, child, ending } = await serve();
  const page = await open(url);
  const errors: Error[] = [];
  page.on('pageerror', (error) => errors.push(error));
  const plotted = async () => (await page.getAttribute('#curve', 'points'))!.split(' ');
  const prediction = async () => (await post('/predict', { pixels: BLANK })).status;
  await page.fill('[name=steps]', '400');
  await page.click('#train');

  await page.locator('#curve[points*=" "]').waitFor({ state: 'attached' });
  for (; await page.isDisabled('#train'); await sleep(50)) expect(await prediction()).toBe(200);
  expect(await page.textContent('#status')).toMatch(/has finished.*accuracy was 9\d/);

  await page.reload();
  await page.getByText('Serving model 1.').waitFor();
  const heights = (await plotted()).map((point) => Number(point.split(',')[1]));
  expect(heights).toHaveLength(80);
  expect(heights.at(-1)! - heights[0]).toBeGreaterThan(100);
  const ring = Array.from({ length: 17 }, (_, i) => [
    140 + 60 * Math.sin((i * Math.PI) / 8),
    140 - 90 * Math.cos((i * Math.PI) / 8),
  ]);
  expect(await draw(page, ring)).toBe('0');
  // prettier-ignore
  expect(await draw(page, [[70, 60], [205, 60], [165, 140], [130, 235]])).toBe('7');
  if (process.env.SCREENSHOT) await page.screenshot({ path: process.env.SCREENSHOT });

  // This job cannot end before the browser has looked.
  await page.fill('[name=steps]', '200000');
  await page.click('#train');
  await page.getByText(/step \d+ of 200000/).waitFor();
  await page.locator('#curve[points*=" "]').waitFor({ state: 'attached' });
  expect(await prediction()).toBe(200);
  expect((await post('/job', {})).status).toBe(409);
  await page.click('#stop');
  await page.getByText('Serving model 2.').waitFor();
  expect(errors).toEqual([]);
  child.kill('SIGTERM');
  expect(await ending).toMatchObject({ code: 0, stderr: '' });
});

test('bad requests are refused, and closing the service saves the job that is running', async () => {
  const { post, child, ending } = await serve();
  const refused = [post('/predict', { pixels: [1] }), post('/predict', {}), post('/job', { steps: 0 })];
  expect((await Promise.all(refused)).map(({ status }) => status)).toEqual([400, 400, 400]);
  const { folder } = (await (await post('/job', { steps: 1_000_000 })).json()) as { folder: string };
  child.kill('SIGINT');
  expect(await ending).toMatchObject({ code: 0, stderr: '' });
  expect(readdirSync(`${folder}/checkpoints`)).toEqual(['interrupted.ckpt']);
});
