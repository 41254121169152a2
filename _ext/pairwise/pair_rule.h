/* What a pairwise kernel is to compute. */
#ifndef KM_PAIR_RULE_H
#define KM_PAIR_RULE_H

/* In the order of kernmend._similarity.metrics.Code. For rbf the kernels give the exponent. */
enum { KM_COSINE, KM_JACCARD, KM_INNER, KM_PEARSON, KM_RBF };

typedef struct {
    int metric;
    double n_features;
    double min_overlap;
    double root_gamma;
    double tiny;         /* sums of squares below this may have lost digits to underflow */
    double cancellation; /* a difference below this share of its terms has lost too many digits */
} km_rule;

/* Sums over the features that rows x and y share. */
enum { KM_XY, KM_XX, KM_YY, KM_COUNT, KM_X, KM_Y, KM_N_SUMS };

static inline double km_within_one(double value)
{
    value = value > 1 ? 1 : value;
    return value < -1 ? -1 : value;
}

static inline int km_needs_count(const km_rule *rule)
{
    return rule->min_overlap > 1 || !(rule->metric == KM_COSINE || rule->metric == KM_JACCARD);
}

#endif
