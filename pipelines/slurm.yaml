# A sweep over BERT's layers on a SLURM cluster. Submit it with slurm.sbatch.
name: Layers and contexts in MEG-MASC
out: ../runs/layers                 # on a file system that the compute nodes share

data:
  bids: ../../meg-masc
  transcripts: bids::stimuli/text_with_wordlists
  score: {condition: sentence}

models:
  bert{context}_layer{layer}: {kind: contextual, context: [1, 5], layer: [0, 2, 4, 6, 8, 10, 12]}

test:
  n_permutations: 10000

compute:
  cluster: slurm
  workers: 20
  cores: 2
  memory: 6GB
  jobs:                             # keywords of dask_jobqueue.SLURMCluster, over your jobqueue.yaml
    walltime: "02:00:00"            # a job that reaches it is replaced
    # queue: normal
    # account: your-account
    # interface: ib0
