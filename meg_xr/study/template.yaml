# A meg_xr study. Check it with `meg-xr check`, and run it with `meg-xr run`.
# Paths count from this file's folder. Commented values are the defaults, or examples.
name: My study
out: results                      # a new or empty folder, or a URL such as s3://bucket/study

data:
  bids: path/to/bids              # or `recordings:` (raw files with word tables), or `epochs:` (-epo.fif files)
  # subjects: [01, 02]            # default: all
  # session: first                # or a label, mean, or all
  # text: word                    # the events' column with the words, if its name is unusual
  # transcripts: bids::stimuli/text   # the text heard, with punctuation, in files named by story
  # score: {condition: sentence}  # fit and score only these words; the others still give context
  # bads: [MEG 012]

preprocessing:
  # l_freq: 0.5
  # h_freq: 30
  # tmin: -0.2
  # tmax: 0.6
  # sfreq: 100
  # reject: auto                  # leave out epochs with gross artefacts; or null

features:                         # building blocks, which are not fitted themselves
  timing: {kind: timing}
  length: {kind: length}
  frequency: {kind: frequency}

models:                           # each is fitted and tested
  nuisance: {kind: stack, of: [timing, length, frequency]}
  bert{context}:                  # a list makes a grid: here bert1 and bert5
    kind: contextual
    model: google-bert/bert-base-uncased
    layer: 7
    context: [1, 5]
    direction: past
    # beyond: nuisance            # test for prediction beyond those features
    # save: [weights, predictions]
  # pos: {kind: pos}
  # glove: {kind: static, vectors: glove.6B.300d.txt}
  # mine: {kind: table, source: my_features.csv}

encoding:
  # folds: story                  # or another column of the words, or a number of contiguous folds
  # ceiling: true                 # needs a repeated session

test:
  n_permutations: 5000            # raising it later computes only the new draws
  # deconvolve: auto              # separate overlapping responses, so that times are those of the response
  # clusters: true
  # compare: [[bert5, bert1]]
  # correction: max               # across subjects: fdr, max or cluster

compute:
  # cluster: local                # or threads, slurm, pbs, sge
  # workers: 2
  # memory: 4GB                   # per worker
