/* Included ahead of every source by `gradlet profile`, to measure each API call or each layer. */
void gradlet_probe_begin(void);
void gradlet_probe_layer(int op, const char *phase);
void gradlet_probe_end(void);

#define PLAYER_BEGIN() gradlet_probe_begin()
#define PLAYER_END() gradlet_probe_end()
#ifdef PROBE_LAYERS
#define GRADLET_MARK(op, phase) gradlet_probe_layer(op, #phase)
#endif
