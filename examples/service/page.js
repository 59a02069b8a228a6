// The page's behaviour: it follows a job's events, plots the loss, and sends each drawing to be read.
/* global document, EventSource, fetch, FormData, OffscreenCanvas */
const byId = (id) => document.getElementById(id);
const say = (text) => (byId('status').textContent = text);

async function request(method, url, body) {
  const json = body && { headers: { 'content-type': 'application/json' }, body: JSON.stringify(body) };
  const response = await fetch(url, { method, ...json });
  const answer = await response.json();
  if (!response.ok) throw new Error(answer.message);
  return answer;
}

const report = (error) => say(error.message);

// The plot.

const PLOT = { left: 44, right: 616, top: 28, bottom: 300 };

function svg(name, attributes, text = '') {
  const element = document.createElementNS(byId('plot').namespaceURI, name);
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  element.textContent = text;
  return element;
}

function plot(losses, totalSteps) {
  const { left, right, top, bottom } = PLOT;
  const highest = Math.ceil(Math.max(2.5, ...losses.map(([, loss]) => loss)) / 2.5) * 2.5;
  const x = (step) => left + (step / totalSteps) * (right - left);
  const y = (loss) => bottom - (loss / highest) * (bottom - top);
  const ticks = [0, 1, 2, 3, 4, 5].flatMap((tick) => {
    const [step, loss] = [(totalSteps * tick) / 5, (highest * tick) / 5];
    return [
      svg('line', { x1: left, x2: right, y1: y(loss), y2: y(loss) }),
      svg('text', { x: left - 8, y: y(loss) + 4, 'text-anchor': 'end' }, loss.toFixed(1)),
      svg('text', { x: x(step), y: bottom + 18, 'text-anchor': 'middle' }, Math.round(step)),
    ];
  });
  byId('axes').replaceChildren(
    ...ticks,
    svg('text', { x: left - 8, y: 12, 'text-anchor': 'end' }, 'loss'),
    svg('text', { x: (left + right) / 2, y: bottom + 36, 'text-anchor': 'middle' }, 'step'),
  );
  byId('curve').setAttribute('points', losses.map(([step, loss]) => `${x(step)},${y(loss)}`).join(' '));
}

// The job.

function setTraining(isTraining) {
  byId('train').disabled = isTraining;
  byId('stop').disabled = !isTraining;
}

function follow() {
  const events = new EventSource('job/events');
  const on = (type, handle) => events.addEventListener(type, ({ data }) => handle(JSON.parse(data)));
  let [losses, total, accuracy] = [[], 1000, undefined];
  on('start', () => {
    [losses, byId('progress').value] = [[], 0];
    setTraining(true);
    say('Starting…');
  });
  on('progress', ({ epoch, step, totalSteps }) => {
    byId('progress').value = step / (total = totalSteps);
    say(`Epoch ${epoch + 1}, step ${step} of ${totalSteps}.`);
    plot(losses, total);
  });
  on('metrics', ({ step, metrics }) => {
    if (Number.isFinite(metrics.train_loss)) losses.push([step, metrics.train_loss]);
    accuracy = metrics.val_accuracy ?? accuracy;
  });
  on('restart', ({ reason }) => {
    losses = [];
    say(`Starting again. ${reason}`);
  });
  on('end', ({ status, version, reason }) => {
    events.close();
    setTraining(false);
    plot(losses, total);
    if (status === 'failed') return say(reason);
    const score =
      accuracy === undefined ? '' : ` Its last held-out accuracy was ${(100 * accuracy).toFixed(1)}%.`;
    say(`The job has ${status}.${score}`);
    byId('served').textContent = `Serving model ${version}.`;
    read().catch(report);
  });
}

byId('recipe').addEventListener('submit', (event) => {
  event.preventDefault();
  const recipe = [...new FormData(event.target)].map(([name, value]) => [name, Number(value)]);
  request('POST', 'job', Object.fromEntries(recipe)).then(follow, report);
});
byId('stop').addEventListener('click', () => request('DELETE', 'job').catch(report));

// The drawing pad.

const pad = byId('pad');
const pen = Object.assign(pad.getContext('2d'), { lineWidth: 22, lineCap: 'round', lineJoin: 'round' });
/** Every point that the pen has touched. */
let points = [];

/** The drawing as MNIST has its digits: scaled to fit 20 pixels, in the middle of 28. */
function pixels() {
  const [[x, width], [y, height]] = [0, 1].map((axis) => {
    const values = points.map((point) => point[axis]);
    const [least, most] = [Math.min(...values), Math.max(...values)];
    return [(least + most) / 2, most - least + pen.lineWidth];
  });
  const scale = 20 / Math.max(width, height);
  const small = Object.assign(new OffscreenCanvas(28, 28).getContext('2d'), {
    imageSmoothingQuality: 'high',
  });
  small.drawImage(pad, 14 - x * scale, 14 - y * scale, pad.width * scale, pad.height * scale);
  return [...small.getImageData(0, 0, 28, 28).data].filter((_, index) => index % 4 === 3);
}

function show({ digit = '', probabilities = Array(10).fill(0) }) {
  byId('digit').textContent = digit;
  const bars = probabilities.map((probability, label) => {
    const bar = Object.assign(document.createElement('div'), { textContent: label });
    bar.style.borderTopWidth = `${1 + 50 * probability}px`;
    return bar;
  });
  byId('bars').replaceChildren(...bars);
}

async function read() {
  const drawing = points;
  if (drawing.length === 0) return;
  const answer = await request('POST', 'predict', { pixels: pixels() });
  if (drawing === points) show(answer);
}

function draw({ type, offsetX, offsetY, pointerId }) {
  const point = [offsetX, offsetY].map((offset) => (offset * pad.width) / pad.clientWidth);
  if (type === 'pointerdown') pad.setPointerCapture(pointerId);
  else if (!pad.hasPointerCapture(pointerId)) return;
  pen.beginPath();
  pen.moveTo(...(type === 'pointerdown' ? point : points.at(-1)));
  pen.lineTo(...point);
  pen.stroke();
  points.push(point);
}

pad.addEventListener('pointerdown', draw);
pad.addEventListener('pointermove', draw);
pad.addEventListener('pointerup', () => read().catch(report));
byId('clear').addEventListener('click', () => {
  points = [];
  pen.clearRect(0, 0, pad.width, pad.height);
  show({});
});

show({});
plot([], 1000);
follow();
