# MovieLens-100K, which RecBole ships, divided into two domains by each film's rarest genre.
source_domain:
  dataset: thrills
  movielens_genres:
    [Action, Adventure, Crime, Fantasy, Film-Noir, Horror, Mystery, Sci-Fi, Thriller, War, Western]
target_domain:
  dataset: stories
  movielens_genres: [Animation, "Children's", Comedy, Documentary, Drama, Musical, Romance]
# Most of these users rated everything in one sitting, so no global cutoff suits them.
split: {method: per_user}
# Small and short, to finish within three minutes on two cores.
embedding_size: 64
epochs: 30
learning_rate: 0.005
pretrain: {learning_rate: 0.005}
