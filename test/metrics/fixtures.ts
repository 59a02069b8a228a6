// A module whose ranks call `compute` in step with each other, and out of step.
import { LightningModule, metrics, nn, optim, torch, type Tensor } from 'fulmen';

/** Rank r adds 10 ** r, so the digits of a total show which ranks it covers. */
export class Computing extends LightningModule {
  static source = __filename;
  layer = new nn.Linear(1, 1);
  first = new metrics.SumMetric();
  second = new metrics.SumMetric();
  /** Each case's value on this rank, and in the end on every rank. */
  own: Record<string, number | null> = {};
  results: Record<string, (number | null)[]> = {};

  override trainingStep(x: Tensor): Tensor {
    const loss = this.layer.forward(x).sum();
    this.own.aloneInAStep = this.globalRank === 0 ? this.filled(this.first).compute().item() : null;
    return loss;
  }

  override configureOptimizers() {
    return new optim.SGD(this.parameters(), { lr: 0.1 });
  }

  override async onTrainEnd(): Promise<void> {
    const { strategy } = this.trainer;
    const { first, second, globalRank: rank } = this;
    const alone = (only: number, metric = first) => (rank === only ? metric.compute().item() : null);
    const cases: Record<string, () => number | null | Promise<number | null>> = {
      together: () => first.compute().item(),
      inNoField: () => this.filled(new metrics.SumMetric()).compute().item(),
      notSynced: () =>
        this.filled(new metrics.SumMetric({ syncOnCompute: false }))
          .compute()
          .item(),
      forward: () => first.forward(7).item(),
      afterAnAwait: async () => {
        await new Promise((resolve) => setTimeout(resolve, rank === 1 ? 100 : 0));
        return first.compute().item();
      },
      twice: () => {
        first.compute();
        first.update(10 ** rank);
        return first.compute().item();
      },
      large: () => {
        const auroc = new metrics.BinaryAUROC();
        const size = rank === 1 ? 2_200_000 : 1;
        auroc.update(torch.full([size], rank), torch.full([size], Number(rank === 1)).long());
        return auroc.compute().item();
      },
      ofTexts: () => {
        const rate = new metrics.WordErrorRate();
        rate.update(rank === 0 ? 'a x' : 'a', rank === 0 ? 'a b' : 'a');
        return rate.compute().item();
      },
      ofSummaries: () => {
        const pearson = new metrics.PearsonCorrCoef();
        pearson.update(torch.tensor([rank]), torch.tensor([[0, 2, 1][rank]]));
        return pearson.compute().item();
      },
      aloneOnZero: () => alone(0),
      aloneOnTwo: () => alone(2),
      reducedAfterAlone: () => {
        alone(0);
        const total = torch.ones([]);
        torch.distributed.allReduce(total);
        return total.item();
      },
      togetherAfterAlone: () => (alone(0), first.compute().item()),
      anotherAfterAloneOnZero: () => (alone(0), second.update(10 ** rank), second.compute().item()),
      anotherAfterAloneOnOne: () => (alone(1), second.update(10 ** rank), second.compute().item()),
      updatedAfterAloneOnZero: () => (alone(0), first.update(10 ** rank), first.compute().item()),
      updatedAfterAloneOnTwo: () => (alone(2), first.update(10 ** rank), first.compute().item()),
      refilledAfterAlone: () => (alone(0), this.filled(first), first.compute().item()),
      aloneBeforeAnUpdate: () => [alone(0), first.update(10 ** rank), first.compute()][0] as number | null,
      twoAfterAloneOnOne: () =>
        rank === 2 ? null : (alone(1, second), second.update(1), first.compute().item()),
      unequalShares: async () => {
        const total = async (): Promise<number> => {
          for (let i = 0; i < rank; i++) first.update(await Promise.resolve(10 ** rank));
          return first.compute().item();
        };
        return await total();
      },
      inBranches: () => (rank === 0 ? first.compute().item() : first.compute().item() + 1),
      // The ranks that wait in `recv` cost the first call five seconds.
      afterAloneBesideRecv: () => {
        for (let i = 0; i < 3; i++) {
          alone(0);
          if (rank === 0) for (const peer of [1, 2]) torch.distributed.send(torch.ones([1]), peer);
          else torch.distributed.recv(torch.ones([1]), 0);
          first.update(10 ** rank);
        }
        return first.compute().item();
      },
    };
    for (const [name, run] of Object.entries(cases)) {
      for (const metric of [first, second]) this.filled(metric);
      this.own[name] = await run();
      await strategy.barrier();
    }
    const ranks = await strategy.allGatherObject(this.own);
    for (const name of Object.keys(this.own)) this.results[name] = ranks.map((own) => own[name]);
  }

  private filled(metric: metrics.SumMetric): metrics.SumMetric {
    metric.reset();
    metric.update(10 ** this.globalRank);
    return metric;
  }
}
