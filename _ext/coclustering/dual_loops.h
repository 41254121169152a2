/* The inner loops of dual.pyx. */
#include "dispatch.h"

enum { W = 8 }; /* both axes are padded to a multiple */

/* The arrays of a `Flows`. Vectors are `width` long, and there are `height` nodes. */
typedef struct {
    km_index n_edges, n_chunks, height, width;
    const km_index *heads, *tails;
    const double *steps, *radii;
    double *vectors, *shrink, *outflow, *ahead;
    int now;
} km_flows;

static KM_INLINE double lane_sum(const double *x)
{
    return ((x[0] + x[4]) + (x[1] + x[5])) + ((x[2] + x[6]) + (x[3] + x[7]));
}

/* Overwrite `older` with the next vector, and return its squared length. */
static KM_INLINE double extrapolate(const double *head, const double *tail, const double *newer,
                                    double *older, km_index width, double of_newer,
                                    double of_older, double step)
{
    double lanes[W] = {0}, z[W];
    for (km_index j = 0; j < width; j += W) {
        for (int s = 0; s < W; s++) {
            z[s] = of_newer * newer[j + s] + of_older * older[j + s];
            z[s] += step * (head[j + s] - tail[j + s]);
            lanes[s] += z[s] * z[s];
        }
        for (int s = 0; s < W; s++) older[j + s] = z[s];
    }
    return lane_sum(lanes);
}

static KM_INLINE void send_flow(const double *vector, double shrink, km_index width, double *head,
                                double *tail)
{
    double gained[W], lost[W];
    for (km_index j = 0; j < width; j += W) {
        for (int s = 0; s < W; s++) {
            gained[s] = head[j + s] + shrink * vector[j + s];
            lost[s] = tail[j + s] - shrink * vector[j + s];
        }
        for (int s = 0; s < W; s++) head[j + s] = gained[s];
        for (int s = 0; s < W; s++) tail[j + s] = lost[s];
    }
}

KM_KERNEL(void, step_chunk, (km_flows side, km_index chunk, double momentum))
{
    const km_index m = side.n_edges, width = side.width;
    const km_index newer = side.now * m, older = (1 - side.now) * m;
    const km_index end = (chunk + 1) * m / side.n_chunks;
    double *outflow = side.outflow + chunk * side.height * width;
    memset(outflow, 0, side.height * width * sizeof(double));
    for (km_index e = chunk * m / side.n_chunks; e < end; e++) {
        const km_index head = side.heads[e] * width, tail = side.tails[e] * width;
        double *vector = side.vectors + (older + e) * width;
        const double radius = side.radii[e];
        const double square = extrapolate(
            side.ahead + head, side.ahead + tail, side.vectors + (newer + e) * width, vector, width,
            (1 + momentum) * side.shrink[newer + e], -momentum * side.shrink[older + e],
            side.steps[e]);
        const double shrink = square > radius * radius ? radius / sqrt(square) : 1;
        side.shrink[older + e] = shrink;
        send_flow(vector, shrink, width, outflow + head, outflow + tail);
    }
}

static KM_INLINE void transpose_tile(const double *source, km_index source_stride, double *out,
                                     km_index out_stride)
{
    double tile[W * W], flipped[W * W];
    for (int i = 0; i < W; i++) memcpy(tile + i * W, source + i * source_stride, sizeof tile / W);
    for (int i = 0; i < W; i++)
        for (int s = 0; s < W; s++) flipped[i * W + s] = tile[s * W + i];
    for (int i = 0; i < W; i++) memcpy(out + i * out_stride, flipped + i * W, sizeof tile / W);
}

/* Form the primal point on W rows from the outflows. Returns how far the dual objective rose. */
KM_KERNEL(double, update_panel,
          (km_flows rows, km_flows columns, km_index first, const double *target, double *shift,
           double momentum))
{
    const km_index width = rows.width, height = rows.height, count = W * width;
    double *total = rows.outflow + first * width, *ahead = rows.ahead + first * width;
    double lanes[W] = {0};
    for (km_index chunk = 1; chunk < rows.n_chunks; chunk++) {
        const double *outflow = total + chunk * height * width;
        for (km_index j = 0; j < count; j++) total[j] += outflow[j];
    }
    for (km_index chunk = 0; chunk < columns.n_chunks; chunk++) {
        const double *outflow = columns.outflow + chunk * height * width + first;
        for (km_index j = 0; j < width; j += W)
            transpose_tile(outflow + j * height, height, ahead + j, width);
        for (km_index j = 0; j < count; j++) total[j] += ahead[j];
    }
    for (km_index j = 0; j < count; j += W)
        for (int s = 0; s < W; s++)
            lanes[s] += (total[j + s] - shift[j + s]) *
                        (target[j + s] - 0.5 * (total[j + s] + shift[j + s]));
    for (km_index j = 0; j < count; j++)
        ahead[j] = target[j] - total[j] - momentum * (total[j] - shift[j]);
    memcpy(shift, total, count * sizeof(double));
    for (km_index j = 0; j < width; j += W)
        transpose_tile(ahead + j, width, columns.ahead + j * height + first, height);
    return lane_sum(lanes);
}
