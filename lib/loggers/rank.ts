// Every rank runs the steps, and may call a logger from them. Only one of them must write.

/** Whether no launcher has told this process of a rank above 0. */
export function isRankZero(): boolean {
  const variables = ['RANK', 'LOCAL_RANK', 'NODE_RANK', 'SLURM_PROCID', 'OMPI_COMM_WORLD_RANK'];
  return !variables.some((name) => Number(process.env[name]) > 0);
}
