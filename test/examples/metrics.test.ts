// The service example's bridge from node:diagnostics_channel to Prometheus.
import { nn, Predictor, Trainer } from 'fulmen';
import { collectMetrics } from '../../examples/service/metrics';

test('predictions and refusals appear in the text that Prometheus scrapes', async () => {
  const metrics = collectMetrics();
  const predictor = await Predictor.create(new nn.Linear(1, 1), { name: 'price', maxQueueSize: 2 });
  await Promise.allSettled([1, 2, 3].map((x) => predictor.predict([x])));
  await predictor.close();
  expect(() => new Trainer().start({} as never)).toThrow();
  metrics.stop();

  expect((await metrics.registry.metrics()).split('\n')).toEqual(
    expect.arrayContaining([
      'fulmen_calls_total{name="price",method="forward",outcome="ok"} 2',
      'fulmen_calls_total{name="price",method="forward",outcome="busy"} 1',
      'fulmen_queue_seconds_count{name="price",method="forward"} 2',
      'fulmen_batch_size_sum{name="price",method="forward"} 2',
      'fulmen_jobs_total{outcome="refused"} 1',
    ]),
  );
});
