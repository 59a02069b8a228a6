// Learns, with no labels, which bottom half of a digit belongs to which top half, as CLIP does for images and their
// captions. Two ranks share each batch through Fabric, and each compares its halves with those of both.
import path from 'node:path';
import { CSVLogger, DataLoader, F, Fabric, metrics, nn, optim, torch, type Tensor } from 'fulmen';
import { count, example, run, type Options } from '../support/command';
import { readIdx } from '../support/mnist';

const WIDTH = 32;
/** The number of bottom halves that a held-out top half is matched against, on each rank. */
const CHOICES = 50;

const tower = () =>
  new nn.Sequential(new nn.Flatten(), new nn.Linear(14 * 28, 256), new nn.GELU(), new nn.Linear(256, WIDTH));

class TwoTowers extends nn.Module {
  top = tower();
  bottom = tower();
  logScale = new nn.Parameter(torch.tensor(Math.log(10)));

  /** A vector for each half. The product of two is their score as a pair. */
  override forward(images: Tensor): [tops: Tensor, bottoms: Tensor] {
    const [upper, lower] = images.div(255).chunk(2, 1);
    const tops = F.normalize(this.top.forward(upper)).mul(this.logScale.exp());
    return [tops, F.normalize(this.bottom.forward(lower))];
  }
}

/** The scores of this rank's `queries` against the `keys` of all ranks, and where each query's own key is. */
function match(fabric: Fabric, queries: Tensor, keys: Tensor): [scores: Tensor, answers: Tensor] {
  const allKeys = fabric.allGather(keys, { syncGrads: true }).reshape(-1, WIDTH);
  const answers = torch.arange(keys.size(0), { device: fabric.device }).add(fabric.globalRank * keys.size(0));
  return [queries.mm(allKeys.t()), answers];
}

/** How often a top half scores highest with its own bottom half. */
function accuracyOn(fabric: Fabric, model: TwoTowers, loader: Iterable<Tensor>): number {
  const accuracy = new metrics.MeanMetric();
  for (const images of loader) {
    const [scores, answers] = torch.noGrad(() => match(fabric, ...model.forward(images)));
    accuracy.update(scores.argmax(1).eq(answers).float());
  }
  return accuracy.compute().item();
}

async function main(options: Options & { devices: number; strategy: string; images: number }): Promise<void> {
  const { epochs, batchSize, lr, out, devices, strategy } = options;
  const read = async (name: string) => (await readIdx(`${name}-images-idx3-ubyte`)).get(`:${options.images}`);
  const fabric = new Fabric({ devices, strategy, loggers: new CSVLogger(out, '') });
  await fabric.launch();

  const [train, heldOut] = fabric.setupDataloaders(
    new DataLoader(await read('train'), { batchSize, shuffle: true }),
    new DataLoader(await read('t10k'), { batchSize: CHOICES }),
  );
  const towers = fabric.initModule(() => new TwoTowers());
  const [model, optimizer] = await fabric.setup(towers, new optim.AdamW(towers.parameters(), { lr }));
  const before = accuracyOn(fabric, model, heldOut);

  let step = 0;
  for (let epoch = 0; epoch < epochs; epoch++) {
    for await (const images of train) {
      const [tops, bottoms] = model.forward(images);
      const loss = F.crossEntropy(...match(fabric, tops, bottoms)).add(
        F.crossEntropy(...match(fabric, bottoms, tops)),
      );
      optimizer.zeroGrad();
      fabric.backward(loss);
      fabric.clipGradients(model, optimizer, { maxNorm: 1 });
      optimizer.step();
      if (++step % 50 === 0) fabric.log('loss', loss, step);
    }
  }

  const after = accuracyOn(fabric, model, heldOut);
  fabric.print(`held-out accuracy: ${before.toFixed(4)} before, ${after.toFixed(4)} after`);
  await fabric.save(path.join(out, 'last.ckpt'), { model, optimizer, step });
  await fabric.teardown();
}

await run(
  example('contrastive', { epochs: 2, batchSize: 128, lr: 3e-3 })
    .option('--devices <n>', 'the number of ranks', count, 2)
    .option('--images <n>', 'the most images to use', count, 60_000)
    .option('--strategy <name>', 'such as ddp or fsdp', 'ddp')
    .action(main),
);
