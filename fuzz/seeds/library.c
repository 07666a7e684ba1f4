// The source of symbols/library.so, which has inlined calls, a mangled name and a PLT:
// cc -O1 -g -fdebug-prefix-map=$PWD=. -shared -nostdlib -fPIC
//     -Wl,-z,noseparate-code,-z,max-page-size=16,--build-id library.c -o symbols/library.so

int outside(int value);

static inline __attribute__((always_inline)) int inner(int value)
{
	return outside(value) * 3;
}

int known_function(int value)
{
	for (int turn = 0; turn < value; turn++)
		value ^= inner(turn);
	// Long enough for some samples to fall in it.
	__asm__(".fill 600, 1, 0x90");
	return value;
}

int _ZN2ns6methodEv(void)
{
	__asm__(".fill 600, 1, 0x90");
	return known_function(2);
}
